from dataclasses import replace

import numpy as np
import pytest

from slidegate.features.bags import StoredBag, write_bag
from slidegate.features.embedding import SlideInput
from slidegate.features.recipes import pin_encoder
from slidegate.features.store import Extraction
from slidegate.slides.writing import write_slide
from slidegate.steps.keys import feature_set
from slidegate.study.tiles import Tiles
from tests.support.extractors import extractor_of
from tests.support.slides import cut, glass, openslide_pixels, spoil_tile, tissue

TILES = Tiles(size=64, mpp=[1, 2])


def embed_slides(slides, tiles):
    return extractor_of(tiles).embed(slides)


def slide_at(path, pixels=None):
    write_slide(path, tissue(1024, 768) if pixels is None else pixels, 0.5, coding="jpeg_rgb")
    return SlideInput.at(path)


def assert_rows_show_their_places(arrays, pixels, encoder):
    for prefix, side in (("", 128), ("context_", 256)):
        tiles = np.stack([cut(pixels, corner, side, 64) for corner in arrays[f"{prefix}coords"]])
        expected = encoder(tiles)[0].float().numpy()
        distances = np.linalg.norm(arrays[f"{prefix}features"][:, None] - expected, axis=2)
        assert list(distances.argmin(axis=1)) == list(range(len(tiles)))
    inside = arrays["coords"] - arrays["context_coords"][arrays["context_index"]]
    assert set(inside.ravel()) == {0, 128}


def test_each_row_holds_the_features_of_the_tile_at_its_coordinates(tmp_path, encoder):
    (outcome,) = embed_slides([slide_at(tmp_path / "a.svs")], TILES)
    assert outcome.attributes["tiles"] == 48
    assert_rows_show_their_places(outcome.arrays, openslide_pixels(tmp_path / "a.svs"), encoder)


def test_a_corrupt_tile_is_counted_and_shifts_no_other(tmp_path, encoder):
    slide = slide_at(tmp_path / "a.svs")
    pixels = openslide_pixels(tmp_path / "a.svs")
    spoil_tile(tmp_path / "a.svs", 5)
    (outcome,) = embed_slides([slide], TILES)
    assert (outcome.attributes["tiles"], outcome.attributes["damaged_tiles"]) == (44, 4)
    assert_rows_show_their_places(outcome.arrays, pixels, encoder)


def test_bad_slides_get_a_status_and_change_nothing_for_the_next(tmp_path):
    good, ruined = slide_at(tmp_path / "good.svs"), slide_at(tmp_path / "ruined.svs")
    for number in range(6):
        spoil_tile(tmp_path / "ruined.svs", number)
    slides = [
        ruined,
        slide_at(tmp_path / "glass.svs", glass(512, 512)),
        SlideInput.at(tmp_path / "gone.svs"),
        good,
    ]
    *failed, last = embed_slides(slides, TILES)
    assert [outcome.problem.status for outcome in failed] == [
        "unreadable",
        "no_tissue",
        "unreadable",
    ]
    (alone,) = embed_slides([good], TILES)
    assert np.array_equal(last.arrays["features"], alone.arrays["features"])


def test_views_and_one_magnification_survive_the_file(tmp_path):
    slide = replace(slide_at(tmp_path / "a.svs", tissue(128, 128)), views=3)
    (outcome,) = embed_slides([slide], Tiles(size=64, mpp=1))
    write_bag(tmp_path / "a.h5", outcome.arrays, outcome.attributes)
    stored = StoredBag(tmp_path / "a.h5")
    assert (len(stored), stored.load().context_features) == (1, None)
    assert np.array_equal(stored.load().features, outcome.arrays["features"])
    assert np.array_equal(stored.load(2).features, outcome.arrays["features_views"][1])


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({"name": "another name"}, True),
        ({"weights_sha256": "other"}, False),
    ],
)
def test_the_store_is_keyed_by_the_weights_not_their_name(change, same):
    pinned = pin_encoder("resnet18")[0]
    first = Extraction(tiles=TILES, encoder=pinned, precision="auto")
    second = first.model_copy(update={"encoder": pinned.model_copy(update=change)})
    assert (feature_set(first) == feature_set(second)) == same
    assert feature_set(first) != feature_set(
        first.model_copy(update={"tiles": Tiles(size=64, mpp=[1, 2], limit=9)})
    )
