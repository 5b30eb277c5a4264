"""Slides that must be fetched, features that other tools made, and DVC on its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pandas as pd

from tests.support.http import running_site
from tests.support.shared import SHARED, needs_shared
from tests.support.studies import opened, registry, slidegate

ROOT = Path(__file__).parents[2]


def test_fetch_plans_limits_and_downloads(first_run, study):
    slides = sorted((first_run.slides / "external").iterdir())[:3]
    with running_site() as site:
        site.routes |= {f"/{slide.name}": slide.read_bytes() for slide in slides}
        rows = [f"{site.url}/{slide.name},{slide.stat().st_size}" for slide in slides]
        (study / "urls.csv").write_text("\n".join(["url,size", *rows]))
        source = {
            "cohorts__external__slides": "new",
            "cohorts__external__fetch": "{source: urls, list: urls.csv}",
        }

        planned = slidegate("fetch", study, "--dry-run", "--json", **source).json["cohorts"][
            "external"
        ]
        assert planned["planned_bytes"] == sum(slide.stat().st_size for slide in slides)
        assert len(planned["unavailable"]) == 33
        assert not site.requests
        slidegate("fetch", study, "--limit", 2, **source)
    assert [p.read_bytes() for p in sorted(study.glob("new/*.svs"))] == [
        s.read_bytes() for s in slides[:2]
    ]


def test_a_model_trained_on_imported_features_predicts_from_features(study, ray_address, tmp_path):
    for bag in study.glob("data/features/*/*.h5"):
        folder = tmp_path / ("internal" if "-INT-" in bag.name else "external")
        folder.mkdir(exist_ok=True)
        with h5py.File(bag) as ours, h5py.File(folder / bag.name, "w") as stamp:
            stamp["feats"], stamp["coords"] = ours["features"][()], ours["coords"][()] * 0.5
            stamp.attrs.update(extractor="resnet18", tile_size_um=64.0, unit="um")
    settings = {"compute__address": ray_address}
    for name in ("internal", "external"):
        settings |= {
            f"cohorts__{name}__slides": "null",
            f"cohorts__{name}__features": tmp_path / name,
        }
    refused = opened(study, **settings).step("gate")
    assert refused.exit_code == 3
    assert "The model reads slides" in refused.cause, "so the champion cannot be compared"
    registry(study).delete_registered_model_alias("small", "champion")
    version = opened(study, **settings).step("gate").version

    file = tmp_path / "external/SYNTHETIC-EXT-001-A.h5"
    slidegate("predict", study, file, "--out", tmp_path, "--model", f"models:/small/{version}")
    assert list(pd.read_csv(tmp_path / "predictions.csv")["codel"]) == ["codeleted"]

    with h5py.File(file, "r+") as stamp:
        stamp.attrs["extractor"] = "uni"
    assert "features cannot be mixed" in slidegate("embed", study, expect=2, **settings).err


@needs_shared
def test_the_repositorys_dvc_yaml_runs_the_glioma_preset(tmp_path):
    for name in ("dvc.yaml", "study.yaml", ".dvc/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(ROOT / name, tmp_path / name)
    shutil.copytree(SHARED / "labels/m3c2", tmp_path / "tables")
    tools = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "DVC_SITE_CACHE_DIR": str(tmp_path / "site"),
    }
    subprocess.run(["dvc", "repro", "labels"], cwd=tmp_path, env=os.environ | tools, check=True)
    assert len(pd.read_csv(tmp_path / "data/labels.csv")) == 2616 + 172 + 622
