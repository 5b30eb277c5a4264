import json

import cv2

from slidegate.features import encoder
from slidegate.slides import ink
from slidegate.slides.formats import READER_VERSION
from tests.support.golden import RECORD, differences, observe


def test_masks_tiles_and_features_change_only_with_the_readers_version(tmp_path):
    recorded = json.loads(RECORD.read_text())
    assert recorded.pop("reader version") == READER_VERSION, "Run `python -m tests.support.golden`."
    assert differences(observe(tmp_path), recorded) == [], "Raise READER_VERSION."


def test_a_change_to_each_of_them_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(ink, "_FRINGE", 16)
    monkeypatch.setattr(cv2, "INTER_AREA", cv2.INTER_LINEAR)
    monkeypatch.setattr(encoder, "_view", lambda tiles, _: tiles.flip(3).permute(0, 3, 1, 2))
    recorded = json.loads(RECORD.read_text())
    del recorded["reader version"]
    changed = differences(observe(tmp_path), recorded)
    assert {"marked mask", "jpeg_rgb tiles", "ome features"} <= set(changed)
    assert "ome tiles" not in changed
