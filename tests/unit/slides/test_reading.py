import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidegate.slides.grid import plan_tiles
from slidegate.slides.opening import open_slide
from slidegate.slides.readers import codecs
from slidegate.slides.readers.mosaic import Mosaic
from slidegate.slides.reading import read_tiles
from slidegate.slides.units import Box
from slidegate.slides.writing import write_slide
from slidegate.study.tiles import Tiles
from tests.support.slides import tissue


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    write_slide(path := tmp_path_factory.mktemp("r") / "a.svs", tissue(2048, 2048, 0.25), 0.25)
    with open_slide(path) as opened:
        yield opened


def count_decodes(monkeypatch):
    decoded, decode = [], codecs.decode_jpeg

    def counting(data, size, reduction, header):
        decoded.append((data, reduction))
        return decode(data, size, reduction, header)

    monkeypatch.setattr(codecs, "decode_jpeg", counting)
    return decoded


@pytest.mark.parametrize("threads", [1, 4])
def test_each_stored_tile_is_decoded_once_at_half_scale(slide, monkeypatch, threads):
    plan = plan_tiles(slide, Tiles(size=56))
    decoded = count_decodes(monkeypatch)
    assert sum(len(group.tiles) for group in read_tiles(slide, plan, threads)) == 18 * 18
    assert Counter(reduction for _, reduction in decoded) == {2: 64}


def test_only_sampled_tiles_are_decoded(slide, monkeypatch):
    plan = plan_tiles(slide, Tiles(size=64, limit=12))
    decoded = count_decodes(monkeypatch)
    assert len(list(read_tiles(slide, plan))) == len(decoded) == 3


def test_threads_stay_just_ahead_of_a_slow_consumer(slide, monkeypatch):
    plan = plan_tiles(slide, Tiles(size=64))
    decoded = count_decodes(monkeypatch)
    groups = read_tiles(slide, plan, threads=2)
    next(groups)
    time.sleep(0.1)
    groups.close()
    assert len(decoded) <= 32


def test_threads_change_neither_order_nor_pixels(slide):
    plan = plan_tiles(slide, Tiles(size=56))
    alone, together = (list(read_tiles(slide, plan, threads)) for threads in (1, 5))
    assert np.concatenate([group.indices for group in together]).tolist() == list(range(18 * 18))
    for one, other in zip(alone, together, strict=True):
        assert np.array_equal(one.tiles, other.tiles)
        assert np.array_equal(one.context, other.context)


def test_a_closed_slide_is_not_read(slide):
    with open_slide(slide.path) as other:
        groups = read_tiles(other, plan_tiles(other, Tiles()))
    with pytest.raises(ValueError, match="closed"):
        next(groups)


@given(
    piece_size=st.tuples(st.integers(1, 60), st.integers(1, 60)),
    box=st.builds(Box, *[st.integers(0, 60)] * 2, *[st.integers(1, 60)] * 2),
)
def test_any_box_of_any_mosaic_is_that_part_of_the_image(piece_size, box):
    image, whole = (
        np.random.default_rng(0).integers(0, 255, (37, 50, 3), np.uint8),
        Box(0, 0, 50, 37),
    )
    mosaic = Mosaic((50, 37), piece_size, lambda n, _: image[mosaic.piece(n).within(whole)])
    padded = np.pad(image, [(0, 120), (0, 120), (0, 0)], constant_values=255)
    assert np.array_equal(mosaic.reader(1, 0)(box), padded[box.within(whole)])
