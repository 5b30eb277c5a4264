"""A study on S3, against a real MinIO."""

import os
import shutil
from unittest.mock import patch

import boto3
import h5py
import pytest

from slidegate.backends.mlflow.location import tracking_uri
from slidegate.runtime.files import file_digest
from slidegate.study.workspace import Workspace
from tests.support.minio import running_minio
from tests.support.studies import opened, slidegate

VERSIONED = ["labels.csv", "manifest.csv", "splits.csv", "tables/internal/main/internal.csv"]
SLIDE = "SYNTHETIC-INT-003-A"


@pytest.fixture
def bucket(first_run, tmp_path, minio_port, ray_address):
    with (
        running_minio(tmp_path / "minio", minio_port) as environment,
        patch.dict(os.environ, environment),
    ):
        client = boto3.client("s3")
        client.create_bucket(Bucket="lab")
        client.put_bucket_versioning(Bucket="lab", VersioningConfiguration={"Status": "Enabled"})
        for slide in first_run.slides.rglob("*.svs"):
            client.upload_file(slide, "lab", f"slides/{slide.parent.name}/{slide.name}")
        yield client


def test_restore_brings_back_a_runs_data_in_a_fresh_folder(first_run, bucket, study, tmp_path):
    tracking_uri(
        opened(study).settings, Workspace(study)
    )  # Points the copied store at its own files.
    settings = {
        f"cohorts__{name}__slides": f"s3://lab/slides/{name}" for name in ("internal", "external")
    }
    settings |= {"remote": "s3://lab/dvc", "mlflow": f"sqlite:///{study / 'mlflow.db'}"}
    (bag,) = study.glob(f"data/features/*/{SLIDE}.h5")
    original = bag.read_bytes()
    bag.unlink()
    result = opened(study, **settings).run().model_dump()
    assert result["gate"]["verdict"]["outcome"] == "pass"
    assert bag.read_bytes() == original
    used = {name: (study / "data" / name).read_bytes() for name in VERSIONED}

    table = study / "internal.csv"
    table.write_text(table.read_text().replace(f"{SLIDE},Mutant", f"{SLIDE},WT"))
    bucket.put_object(Bucket="lab", Key=f"slides/internal/{SLIDE}.svs", Body=b"overwritten")
    opened(study, **settings).step("split")
    assert all((study / "data" / name).read_bytes() != used[name] for name in VERSIONED[:2])

    assert "restore" in slidegate("embed", study, "--restored", expect=2, **settings).err

    fresh = tmp_path / "fresh"
    fresh.mkdir()
    shutil.copy(study / "study.yaml", fresh)
    restored = slidegate(
        "restore", fresh, "--run", result["sweep"]["run_id"], "--json", **settings
    ).json
    assert restored["data_version"] == result["sweep"]["data_version"]
    assert {name: (fresh / "data" / name).read_bytes() for name in VERSIONED} == used

    shutil.copytree(study / "data/features", fresh / "data/features", ignore=lambda *_: [bag.name])
    refused = slidegate("embed", fresh, "--restored", expect=2, split__folds=3, **settings)
    assert "split settings differ" in refused.err
    opened(fresh, **settings).restore(result["sweep"]["run_id"]).step("embed")
    with h5py.File(fresh / bag.relative_to(study)) as again:
        assert again.attrs["slide_checksum"] == file_digest(
            first_run.slides / f"internal/{SLIDE}.svs", "md5"
        )
