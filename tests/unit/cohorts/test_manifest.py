import hashlib
import os

import pytest

from slidegate.backends import s3
from slidegate.cohorts import manifest
from slidegate.cohorts.tables import load_csv
from slidegate.errors import InputError, SlidegateError
from tests.support.http import running_site

TABLE = b"patient,slide\nP1,a\nP2,b\n"


@pytest.fixture
def hashed(monkeypatch):
    names, digest = [], manifest.file_digest
    monkeypatch.setattr(
        manifest, "file_digest", lambda path, kind: names.append(path.name) or digest(path, kind)
    )
    return names


def checksums(study):
    return list(load_csv(study.versioned().manifest)["checksum"])


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


def test_only_slides_in_use_are_read_and_only_once(study, hashed):
    study.make(TABLE, ["a.svs", "b.svs", "unused.svs"])
    assert checksums(study) == checksums(study) == [md5("a.svs"), md5("b.svs")]
    assert sorted(hashed) == ["a.svs", "b.svs"]


def test_an_overwritten_slide_is_read_again(study, hashed):
    checksums(study.make(TABLE, ["a.svs", "b.svs"]))
    os.utime(study.write("slides/a.svs", "other"), (1, 1))
    assert checksums(study) == [md5("other"), md5("b.svs")]
    assert hashed[2:] == ["a.svs"]


def test_a_slide_replaced_with_its_size_and_time_kept_is_read_again(study, tmp_path):
    study.make(TABLE, ["a.svs", "b.svs"])
    os.utime(tmp_path / "slides/a.svs", (1, 1))
    checksums(study)
    os.utime(study.write("slides/a.svs", "other"), (1, 1))
    assert checksums(study) == [md5("other"), md5("b.svs")]


def test_files_of_one_size_and_time_that_swap_names_swap_checksums(study, tmp_path):
    study.make(TABLE, ["a.svs", "b.svs"])
    a, b, spare = (tmp_path / "slides" / name for name in ("a.svs", "b.svs", "spare"))
    for path in (a, b):
        os.utime(path, (1, 1))
    before = checksums(study)
    for source, target in [(a, spare), (b, a), (spare, b)]:
        source.rename(target)
    assert checksums(study) == before[::-1]


def test_large_and_small_files_keep_their_sums_when_a_later_one_fails(study, hashed, tmp_path):
    texts = {"large": "x" * 2**20, "small": "y"}
    sums = {study.write(name, text): md5(text) for name, text in texts.items()}
    cache = manifest.Checksums(tmp_path / "state/sums")
    with pytest.raises(InputError, match="cannot be read"):
        cache.of([*sums, tmp_path / "state"])
    hashed.clear()
    assert (cache.of(sums), hashed) == (sums, [])


def test_a_remembered_sum_is_not_computed(study, hashed, tmp_path):
    cache, path = manifest.Checksums(tmp_path / "sums"), study.write("a.svs", "a")
    cache.remember({path: "from the download"})
    assert (cache.of([path]), hashed) == ({path: "from the download"}, [])


def test_a_damaged_cache_is_named(study):
    study.make(TABLE, ["a.svs"]).write(".slidegate/checksums.sqlite", "damaged" * 100)
    with pytest.raises(SlidegateError, match=r"checksums\.sqlite cannot be used"):
        study.versioned()


def test_a_broken_link_is_named(study, tmp_path):
    study.make(TABLE)
    (tmp_path / "slides/a.svs").symlink_to("gone")
    with pytest.raises(InputError, match=r"a\.svs cannot be read"):
        study.versioned()


def test_a_file_name_in_another_encoding_is_named(study):
    try:
        study.make(TABLE).write(os.fsdecode(b"slides/M\xfcller.svs"), "a")
    except OSError:
        pytest.skip("this file system allows only UTF-8 names")
    with pytest.raises(InputError, match=r"M\?ller\.svs is not UTF-8"):
        study.versioned()


def pinned(site):
    return {"path": "t.csv", "url": f"{site.url}/t", "sha256": hashlib.sha256(TABLE).hexdigest()}


def test_a_table_is_downloaded_once(study):
    with running_site() as site:
        site.routes["/t"] = TABLE
        study.make(path=pinned(site)).versioned()
        assert study.labels("patient_id") == ["P1", "P2"]
        assert len(site.requests) == 1


@pytest.mark.parametrize("more", [{}, {"url": "http://127.0.0.1/never-asked"}])
def test_a_table_that_differs_from_its_checksum_is_refused_and_kept(study, tmp_path, more):
    table, edited = {"path": "t.csv", **more}, TABLE + b"P3,c\n"
    study.make(TABLE, path=table | {"sha256": hashlib.sha256(TABLE).hexdigest().upper()})
    assert study.labels("patient_id") == ["P1", "P2"]
    study.write("t.csv", edited)
    with pytest.raises(InputError, match=f"`sha256: {hashlib.sha256(edited).hexdigest()}`"):
        study.versioned()
    assert (tmp_path / "t.csv").read_bytes() == edited
    assert not list(tmp_path.glob("data/tables/**/*.csv"))


def test_a_joined_table_on_s3_is_checked_too(study, monkeypatch):
    monkeypatch.setattr(s3, "read_object", lambda url: b"patient,idh\nP1,WT")
    study.make(TABLE, join=[{"table": {"path": "s3://b/u.csv", "sha256": "0" * 64}}])
    with pytest.raises(InputError, match=r"s3://b/u\.csv is not the table that the study expects"):
        study.versioned()


@pytest.mark.parametrize(
    ("routes", "message"), [({"/t": b"other"}, "not have the checksum"), ({}, "Put a copy at")]
)
def test_a_failed_download_leaves_no_table(study, tmp_path, routes, message):
    with running_site() as site:
        site.routes |= routes
        with pytest.raises(SlidegateError, match=message):
            study.make(path=pinned(site)).versioned()
    assert not (tmp_path / "t.csv").exists()
