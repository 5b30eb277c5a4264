"""Decisions that the steps make, without starting Ray or MLflow."""

import errno
import shutil
from pathlib import PurePosixPath
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidegate.backends.ray.cluster import WorkerDiedError, _plain
from slidegate.errors import SlidegateError
from slidegate.features.store import Entry
from slidegate.runtime.failures import explained
from slidegate.slides.formats import find_slides, slide_files
from slidegate.steps.data.sources import _group_into_slides
from slidegate.steps.embed import embed as embedding
from slidegate.steps.sweep.ensembles import Ensemble
from slidegate.steps.sweep.packaging import fingerprints
from tests.support.slides import tissue, write_dicom


def jobs_of(sizes):
    return [
        SimpleNamespace(slide_id=str(n), size=size, input_key="") for n, size in enumerate(sizes)
    ]


@given(st.lists(st.integers(0, 5 * 10**9), min_size=1, max_size=200), st.integers(1, 32))
def test_every_slide_is_in_one_chunk(sizes, workers):
    chunks = list(embedding._chunks(jobs_of(sizes), workers))
    assert sorted(int(job.slide_id) for chunk in chunks for job in chunk) == list(range(len(sizes)))


class FailsOnSlide3:
    cpus, gpus, smallest_node = 1, 0, 1

    def __init__(self, error):
        self.error = error

    def spread(self, function, chunks, **_):
        for chunk in chunks:
            entries = [[Entry(slide_id=job.slide_id, status="ok")] for job in chunk]
            yield chunk, self.error if any(job.slide_id == "3" for job in chunk) else entries


def test_a_slide_that_crashes_its_worker_fails_alone():
    entries = embedding._embed((None,), jobs_of([1] * 30), FailsOnSlide3(WorkerDiedError("Died.")))
    statuses = {entry.slide_id: entry.status for (entry,) in entries}
    assert statuses == {str(n): "ok" for n in range(30)} | {"3": "unreadable"}


@pytest.mark.parametrize(
    "cause", [OSError(errno.ENOSPC, ""), RuntimeError("CUDA"), KeyError("ours")]
)
def test_an_exception_in_a_worker_is_no_slides_fault(cause):
    cluster = FailsOnSlide3(_plain(SimpleNamespace(cause=cause)))
    with pytest.raises(SlidegateError, match="It was embedding 0, 1, 2, 3"):
        list(embedding._embed((None,), jobs_of([1] * 30), cluster))


@given(st.integers(1, 256), st.integers(1, 4))
def test_no_node_gets_over_16_embedding_workers(node_cpus, nodes):
    workers = embedding.embedding_workers(node_cpus * nodes, 0, node_cpus)
    cpus_each = node_cpus * nodes // workers
    assert node_cpus // cpus_each <= 16
    assert workers >= min(node_cpus, 8) * nodes


def test_a_patient_or_a_renamed_copy_that_was_tuned_on_is_a_leak():
    def slides(*rows):
        return pd.DataFrame(rows, columns=["patient_id", "slide_id", "slide_checksum", "part"])

    used = slides(
        ("P1", "a", "sum-a", "train"),
        ("P2", "b", "sum-b", "validation"),
        ("P3", "c", "sum-c", "test"),
    )
    trials = [SimpleNamespace(key="k", slides=used)]
    candidate = Ensemble("full", None, None, used, trials, {}, None)
    external = slides(
        ("p-01", "respelt", "sum-x", ""),
        ("P8", "renamed", "sum-b", ""),
        ("P8", "the same patient's other", "sum-y", ""),
        ("P3", "only tested on", "sum-c", ""),
        ("P9", "no file", "", ""),
    )
    assert list(fingerprints(candidate).covers(external)) == [True, True, True, False, False]


def test_a_buckets_objects_group_into_slides_as_a_folders_files_do(tmp_path):
    keys = [
        "a.svs",
        "x/b.1.ndpi",
        "d.mrxs",
        "d/Index.dat",
        ".hidden/e.svs",
        "notes.txt",
    ]
    for key in keys:
        (tmp_path / key).parent.mkdir(exist_ok=True)
        (tmp_path / key).touch()
    write_dicom(tmp_path / "c", tissue(512, 512), 0.5)
    keys += [f"c/{file.name}" for file in (tmp_path / "c").iterdir()]
    local = {
        str(slide.relative_to(tmp_path)): {
            str(file.relative_to(tmp_path)) for file in slide_files(slide)
        }
        for slide in find_slides(tmp_path)
    }
    grouped = _group_into_slides([PurePosixPath(key) for key in keys])
    assert {slide: set(map(str, files)) for slide, files in grouped.items()} == local
    assert len(local) == 4


def test_a_full_disk_is_named_whatever_error_it_caused(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    with pytest.raises(SlidegateError, match="No space left"), explained(tmp_path / "log"):
        raise SlidegateError("The embed stage failed.")
