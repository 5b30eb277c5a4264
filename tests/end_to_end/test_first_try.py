"""A few slides and a hand-written study, before there is enough to train on."""

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from slidegate.slides.writing import write_slide
from tests.support.mosaics import INKS
from tests.support.slides import glass, tissue
from tests.support.studies import opened, slidegate

STUDY = """\
name: first
labels: {tasks: {her2: {classes: [negative, positive]}}}
cohorts:
"""


def test_a_few_slides_are_embedded_and_each_has_its_picture(tmp_path, ray_address):
    inked = tissue(512, 512, 2)
    inked[:200] = inked[:200] * INKS["green"]
    scans = {"inked": (inked, 2), "empty": (glass(512, 512), 2), "coarse": (inked, 8)}
    for name, (pixels, mpp) in (scans | {"unscaled": (inked, None)}).items():
        write_slide(tmp_path / f"ours/{name}.svs", pixels, mpp)
    (tmp_path / "theirs").mkdir()
    rows = "".join(f"{name},{name},negative\n" for name in [*scans, "unscaled"])
    (tmp_path / "ours.csv").write_text("patient,slide,her2\n" + rows)
    (tmp_path / "theirs.csv").write_text("patient,slide,her2\nP,awaited,positive\n")
    (tmp_path / "study.yaml").write_text(
        STUDY + "  ours: {role: internal, table: ours.csv, slides: ours}\n"
        "  theirs: {role: external, table: theirs.csv, slides: theirs}\n"
        "tiles: {size: 64, mpp: 2}\nencoder: resnet18\n"
    )

    opened(tmp_path).step("embed")
    assert "inked loses 50% of its tissue to ink and 0% to blur" in slidegate("embed", tmp_path).out
    index = pd.read_csv(tmp_path / "data/features.csv", index_col="slide_id").sort_index()
    assert list(index["status"]) == ["missing", "too_coarse", "no_tissue", "ok", "no_pixel_size"]
    assert list(index["lost_to_ink"].fillna(-1)) == [-1, -1, 0, 0.5, -1]
    pictures = {path.stem: path for path in tmp_path.glob("data/features/*/qc/*.jpg")}
    assert pictures.keys() == {*scans, "unscaled"}
    assert np.mean(Image.open(pictures["coarse"]), (0, 1)) == pytest.approx(
        inked.mean((0, 1)), 0.02
    )
    assert "/*" in (tmp_path / ".gitignore").read_text()
    assert "too few patients to train" in slidegate("train", tmp_path, expect=2).out


def test_imported_bags_obey_the_limit_and_must_have_the_encoder_named(tmp_path):
    (tmp_path / "h5").mkdir()
    with h5py.File(tmp_path / "h5/a.h5", "w") as stamp:
        stamp["coords"] = coords = np.argwhere(np.ones((60, 60))) * 256.0
        stamp["feats"] = coords / 256
        stamp.attrs.update(extractor="virchow2", tile_size_um=256.0)
    (tmp_path / "t.csv").write_text("patient,slide,her2\nP,a,positive\n")
    (tmp_path / "study.yaml").write_text(
        STUDY + "  a: {role: internal, table: t.csv, features: h5}"
    )

    slidegate("embed", tmp_path, ablations="{all: {tiles.limit: null}}")
    assert list(pd.read_csv(tmp_path / "data/features.csv")["tiles"]) == [2500, 3600]
    for path in tmp_path.glob("data/features/*/a.h5"):
        with h5py.File(path) as bag:
            assert np.array_equal(bag["features"], bag["coords"][()] / 256)
    refusal = slidegate("embed", tmp_path, expect=2, encoder="resnet50").err
    assert "virchow2 on 256 µm tiles" in refusal
    assert "asks for resnet50" in refusal
