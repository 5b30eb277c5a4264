from itertools import product

import numpy as np
import pytest

from slidegate.features import embedding
from slidegate.features.embedding import SlideInput
from slidegate.features.encoder import TileEncoder
from slidegate.features.extractor import embed_together
from slidegate.slides.tissue_map import tissue_map
from slidegate.slides.writing import write_slide
from slidegate.study.tiles import Tiles
from tests.support.extractors import classifier_of, extractor_of
from tests.support.slides import openslide_pixels

SIDE = 64
# One context holds four tumour tiles, one a single, one three, and the others none.
TUMOUR = {(0, 0), (1, 0), (0, 1), (1, 1), (3, 1), (4, 2), (5, 2), (5, 3)}
ALL = Tiles(size=SIDE, mpp=[1, 2], min_tissue=0, limit=None)
ONLY = ALL.model_copy(update={"keep": "tumour"})


def tile(is_tumour, seed):
    random = np.random.default_rng(seed)
    pixels = np.full((SIDE, SIDE, 3), (226, 168, 200), np.uint8)
    for x, y in random.integers(SIDE - 6, size=(60 if is_tumour else 3, 2)):
        pixels[y : y + 6, x : x + 6] = (84, 48, 130)
    return pixels


def slide_at(path, tumour):
    rows = [np.hstack([tile((x, y) in tumour, 9 * y + x) for x in range(6)]) for y in range(4)]
    write_slide(path, np.vstack(rows), 1.0, coding="jpeg_rgb")
    return SlideInput.at(path)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """Fitted on what OpenSlide reads from a slide of each kind."""
    folder, kinds = tmp_path_factory.mktemp("tissue"), []
    for tumour in (set(), set(product(range(6), range(4)))):
        slide_at(folder / "a.svs", tumour)
        grid = openslide_pixels(folder / "a.svs").reshape(4, SIDE, 6, SIDE, 3)
        kinds.append(grid.swapaxes(1, 2).reshape(-1, SIDE, SIDE, 3))
    return classifier_of(folder / "w.safetensors", *kinds, mpp=1)


def places(coords):
    return [tuple(cell) for cell in (coords // SIDE).tolist()]


def test_the_bag_holds_the_tumour_tiles_with_their_own_features(tmp_path, classifier):
    slide = slide_at(tmp_path / "a.svs", TUMOUR)
    (only,) = extractor_of(ONLY, classifier=classifier).embed([slide])
    (every,) = extractor_of(ALL).embed([slide])
    assert sorted(places(only.arrays["coords"])) == sorted(TUMOUR)
    assert len(only.arrays["context_features"]) == 3
    rows = [places(every.arrays["coords"]).index(cell) for cell in places(only.arrays["coords"])]
    assert np.allclose(only.arrays["features"], every.arrays["features"][rows], atol=5e-3)
    own, theirs = (e.arrays["context_features"][e.arrays["context_index"]] for e in (only, every))
    assert np.allclose(own, theirs[rows], atol=5e-3)

    found = only.arrays["tissue_coords"], only.arrays["tissue_classes"]
    picture = np.array(tissue_map(only.plan, *found, ["STR", "TUM"], ["TUM"])).astype(int)
    zoom = 1024 / 6
    for x, y in places(found[0]):
        red, _, blue = picture[int((y + 0.5) * zoom), int((x + 0.5) * zoom)]
        assert (red > blue) == ((x, y) in TUMOUR)


def test_a_slide_without_tumour_gets_a_status_and_a_map(tmp_path, classifier):
    slides = [slide_at(tmp_path / "a.svs", set()), slide_at(tmp_path / "b.svs", TUMOUR)]
    clean, next_one = extractor_of(ONLY, classifier=classifier).embed(slides)
    assert clean.problem.status == "no_tumour"
    assert "features" not in clean.arrays
    assert list(clean.arrays["tissue_classes"]) == [0] * 24
    assert next_one.attributes["tiles"] == len(TUMOUR)


@pytest.mark.parametrize("tiles", [ALL, ONLY])
@pytest.mark.parametrize("mpp", [[1], [1, 2]])
def test_the_limit_counts_kept_tiles_and_the_whole_slide_marks_them(
    tmp_path, classifier, tiles, mpp
):
    slide = slide_at(tmp_path / "a.svs", TUMOUR)
    extractor = extractor_of(
        tiles.model_copy(update={"limit": 7, "mpp": mpp}), "resnet18", classifier
    )
    (capped,), (whole,) = extractor.embed([slide]), extractor.embed([slide], whole=True)
    assert len(capped.arrays["coords"]) in ({7} if mpp == [1] else {4, 5, 7})
    assert len(whole.arrays["coords"]) == (8 if tiles is ONLY else 24)
    assert np.array_equal(whole.arrays["coords"][whole.arrays["in_bag"]], capped.arrays["coords"])


def test_a_suite_decodes_once_and_shows_no_network_a_tile_twice(tmp_path, classifier, monkeypatch):
    slide = slide_at(tmp_path / "a.svs", TUMOUR)
    wanted = [(ONLY, "resnet18"), (ALL, "resnet18"), (ONLY, "efficientnet_b0")]
    extractors = [extractor_of(tiles, name, classifier) for tiles, name in wanted]
    alone = [next(extractor.embed([slide])) for extractor in extractors]

    seen, reads = [], []
    encode, read = TileEncoder.__call__, embedding.read_tiles
    monkeypatch.setattr(
        TileEncoder, "__call__", lambda s, t, v=1: seen.append(len(t)) or encode(s, t, v)
    )
    monkeypatch.setattr(embedding, "read_tiles", lambda *a: reads.append(1) or read(*a))
    (together,) = embed_together(extractors, [slide])
    tiles, contexts = 24, 6
    assert len(reads) == 1
    assert sum(seen) == 2 * (tiles + contexts) + len(TUMOUR) + contexts
    for one, other in zip(alone, together, strict=True):
        assert np.array_equal(one.arrays["coords"], other.arrays["coords"])
        assert np.allclose(one.arrays["features"], other.arrays["features"], atol=5e-3)
