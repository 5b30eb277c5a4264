import numpy as np
import pytest

from benchmarks.copies import USUAL, compressed_again, embedded
from slidegate.features.bags import StoredBag, write_bag
from slidegate.features.copies import KnownSlides
from slidegate.study.tiles import Tiles
from tests.support.extractors import extractor_of
from tests.support.shared import SHARED, needs_shared


@pytest.fixture
def stored(tmp_path):
    def store(features):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.h5"
        write_bag(path, {"features": features.astype(np.float16)}, {})
        return StoredBag(path)

    return store


@pytest.mark.parametrize("shape", [(1, 64), (2, 4), (40, 64), (3000, 700)])
def test_features_that_were_saved_again_are_found_and_others_are_not(stored, shape):
    random = np.random.default_rng(0)
    slides = [random.normal(size=shape) + random.normal(size=shape[1]) for _ in range(12)]
    known = KnownSlides({f"s{n}": stored(features) for n, features in enumerate(slides[:8])})
    found = known.likeness(stored(random.permutation(slides[3])))
    assert (found.original, found.is_copy) == ("s3", True)
    assert not any(known.likeness(stored(features)).is_copy for features in slides[8:])


@needs_shared
def test_real_slides_that_were_compressed_again_are_found(tmp_path):
    slides = sorted(SHARED.glob("glioma-regions/external/*.svs"))[::10]
    extractor = extractor_of(Tiles(size=128, mpp=[2.0]), "resnet50")
    bags = embedded(slides, extractor, tmp_path)
    known = KnownSlides(bags)
    assert not any(known.likeness(bag, [n]).is_copy for n, bag in enumerate(bags.values()))
    copies = [
        compressed_again(s, *way, tmp_path) for s, way in zip(slides, USUAL.values(), strict=False)
    ]
    found = [known.likeness(bag) for bag in embedded(copies, extractor, tmp_path).values()]
    assert [(x.original, x.is_copy) for x in found] == [(slide.name, True) for slide in slides[:3]]
