import json
import os
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import boto3
import pytest

from slidegate.backends import s3
from slidegate.backends.s3 import S3Object, SlideCache, fetch_object, list_objects
from slidegate.errors import InputError, SlidegateError
from tests.support.minio import free_port, running_minio


class Bucket:
    def __init__(self, client):
        self.client, self.name = client, f"b-{uuid.uuid4().hex}"
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def keep_versions(self):
        self.client.put_bucket_versioning(
            Bucket=self.name, VersioningConfiguration={"Status": "Enabled"}
        )

    def put(self, key, body):
        self.client.put_object(Bucket=self.name, Key=key, Body=body)

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def slide(self, key, body):
        self.put(key, body)
        return list_objects(f"{self.url}/{key}")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        running_minio(tmp_path_factory.mktemp("minio")) as settings,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in settings.items():
            patch.setenv(name, value)
        yield boto3.Session().client("s3")


@pytest.fixture
def bucket(client):
    return Bucket(client)


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def stored_bytes(folder):
    return sum(map(len, contents(folder).values()))


def test_listing_gives_current_versions_of_one_folder(bucket):
    bucket.keep_versions()
    for key in ["slides/a #1?.svs", "slides/gone.svs", "slides-old/b.svs"]:
        bucket.put(key, b"old")
    bucket.put("slides/empty/", b"")
    bucket.put("slides/a #1?.svs", b"newer")
    bucket.delete("slides/gone.svs")

    head = bucket.client.head_object(Bucket=bucket.name, Key="slides/a #1?.svs")
    current = S3Object(f"{bucket.url}/slides/a #1?.svs", 5, head["ETag"][1:-1], head["VersionId"])
    assert list_objects(f"{bucket.url}/slides") == [current]
    assert list_objects(f"{bucket.url}/slides/") == [current]
    assert len(list_objects(bucket.url)) == 2


def test_listing_follows_pages_without_a_request_per_object(bucket):
    for number in range(5):
        bucket.put(f"{number}.svs", b"x")
    operations = []

    def two_per_page(params, model, **_):
        params["MaxKeys"] = 2
        operations.append(model.name)

    client = boto3.Session().client("s3")
    client.meta.events.register("before-parameter-build.s3", two_per_page)
    assert len(s3._current_versions(client, bucket.name, "")) == 5
    assert operations == ["ListObjectVersions"] * 3


def test_a_role_that_may_not_list_versions_still_pins_them(bucket, client, monkeypatch, tmp_path):
    bucket.keep_versions()
    pinned = bucket.slide("a.svs", b"tissue")
    everything = ["arn:aws:s3:::*"]
    statements = [
        {"Effect": "Allow", "Action": ["s3:ListBucket", "s3:GetObject"], "Resource": everything},
        {"Effect": "Deny", "Action": ["s3:ListBucketVersions"], "Resource": everything},
    ]
    sts = boto3.Session().client("sts")
    role = sts.assume_role(
        RoleArn="arn:minio:iam:::role/reader",
        RoleSessionName="reader",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": statements}),
    )["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", role["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", role["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", role["SessionToken"])

    assert list_objects(bucket.url) == pinned
    with SlideCache(tmp_path, 100).open(pinned, bucket.url) as folder:
        assert contents(folder) == {"a.svs": b"tissue"}


def test_failures_name_their_cause(bucket, monkeypatch, tmp_path):
    with pytest.raises(InputError, match="bucket does not exist"):
        list_objects("s3://no-such-bucket/slides")
    with pytest.raises(InputError, match="s3://bucket/key"):
        list_objects("s3:/slides")
    with pytest.raises(InputError, match="object does not exist"):
        fetch_object(f"{bucket.url}/labels.csv", tmp_path / "labels.csv")
    assert contents(tmp_path) == {}

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(InputError, match="credentials are wrong"):
        list_objects(bucket.url)

    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(SlidegateError, match="Could not connect"):
        list_objects(bucket.url)

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(InputError, match="no AWS credentials"):
        list_objects(bucket.url)

    monkeypatch.setenv("AWS_PROFILE", "mistyped")
    with pytest.raises(InputError, match=r"check the AWS configuration.*mistyped"):
        list_objects(bucket.url)


def test_a_table_is_fetched(bucket, tmp_path):
    bucket.put("labels.csv", b"slide_id\n")
    fetch_object(f"{bucket.url}/labels.csv", tmp_path / "tables" / "labels.csv")
    assert contents(tmp_path) == {"tables/labels.csv": b"slide_id\n"}


def test_pinned_versions_outlive_overwriting_and_deleting(bucket, tmp_path):
    large = os.urandom(9 << 20)  # Above boto3's threshold for ranged downloads.
    bucket.put("s/a.mrxs", b"written before versioning")
    bucket.keep_versions()
    bucket.put("s/a/Data0.dat", large)
    bucket.put("s/a/Slidedat.ini", b"ini")
    pinned = list_objects(f"{bucket.url}/s")
    bucket.put("s/a.mrxs", b"other")
    bucket.put("s/a/Data0.dat", b"other")
    bucket.delete("s/a/Slidedat.ini")

    with SlideCache(tmp_path, 10 << 20).open(pinned, f"{bucket.url}/s") as folder:
        assert contents(folder) == {
            "a.mrxs": b"written before versioning",
            "a/Data0.dat": large,
            "a/Slidedat.ini": b"ini",
        }


def test_a_changed_object_without_versioning_is_an_error(bucket, tmp_path):
    pinned = bucket.slide("a.svs", b"first")
    assert pinned[0].version_id == ""
    bucket.put("a.svs", b"other")
    with pytest.raises(InputError, match="was changed or deleted"):
        SlideCache(tmp_path, 100).open(pinned, bucket.url).__enter__()


@pytest.mark.parametrize(
    ("url", "size", "cause"),
    [
        ("s3://b/slides/../../a.svs", 1, "not a plain path"),
        ("s3://b/slides//a.svs", 1, "not a plain path"),
        ("s3://b/slides-old/a.svs", 1, "not a plain path"),
        ("s3://b/slides/a.svs", 101, "Raise the size of the cache"),
    ],
)
def test_objects_that_cannot_be_cached_are_refused(client, tmp_path, url, size, cause):
    with pytest.raises(InputError, match=cause):
        SlideCache(tmp_path, 100).open([S3Object(url, size, "e", "")], "s3://b/slides").__enter__()


def test_the_least_recently_used_slide_goes_and_other_files_stay(bucket, tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"mine")
    cache = SlideCache(tmp_path, 20)
    slides = {name: bucket.slide(name, name.encode() * 10) for name in "abc"}
    for name in "abac":
        with cache.open(slides[name], bucket.url) as folder:
            assert contents(folder) == {name: name.encode() * 10}
        bucket.delete(name)  # So the second "a" can only come from the cache.
    assert set(contents(tmp_path).values()) == {b"", b"mine", b"a" * 10, b"c" * 10}


def test_concurrent_readers_stay_within_the_bound(bucket, tmp_path):
    slides = {name: bucket.slide(name, name.encode() * 10) for name in "abcd"}
    readers, peaks, counting = [], [], threading.Lock()

    def read(name):
        with SlideCache(tmp_path, 20).open(slides[name], bucket.url) as folder:
            with counting:
                readers.append(name)
                peaks.append(len(set(readers)))
            time.sleep(0.1)
            assert contents(folder) == {name: name.encode() * 10}
            with counting:
                readers.remove(name)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(read, "aabcdb"))
    assert max(peaks) <= 2
    assert stored_bytes(tmp_path) <= 20


HOLDER = """
import json, pathlib, sys
from slidegate.backends.s3 import S3Object, SlideCache
folder, base, item = sys.argv[1:]
with SlideCache(pathlib.Path(folder), 10).open([S3Object(*json.loads(item))], base) as files:
    print(files, flush=True)
    sys.stdin.read()
"""


def test_a_slide_in_use_by_another_process_stays_until_that_is_killed(bucket, tmp_path):
    held, wanted = bucket.slide("a", b"a" * 10), bucket.slide("b", b"b" * 10)

    def read():
        with SlideCache(tmp_path, 10).open(wanted, bucket.url) as folder:
            return contents(folder)

    command = [sys.executable, "-c", HOLDER, tmp_path, bucket.url, json.dumps(astuple(held[0]))]
    with (
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder,
    ):
        assert holder.stdout.readline()
        waiting = pool.submit(read)
        with pytest.raises(TimeoutError):
            waiting.result(timeout=0.3)
        assert set(contents(tmp_path).values()) == {b"", b"a" * 10}
        holder.kill()
        assert waiting.result(timeout=30) == {"b": b"b" * 10}
    assert stored_bytes(tmp_path) == 10


def test_a_half_filled_entry_is_filled_again(bucket, tmp_path):
    slide, cache = bucket.slide("a.svs", b"tissue"), SlideCache(tmp_path, 100)
    with cache.open(slide, bucket.url) as folder:
        (folder.parent / "whole").unlink()
        (folder / "a.svs").rename(folder / "a.svs.1f2E3d")
    with cache.open(slide, bucket.url) as folder:
        assert contents(folder) == {"a.svs": b"tissue"}
