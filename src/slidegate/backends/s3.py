"""Slides and tables on S3: listings that pin versions, and a bounded local cache."""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from slidegate.errors import InputError, SlidegateError
from slidegate.runtime.files import atomic, key_of

_BAD_KEYS = "the AWS credentials are wrong or have expired"
_CAUSES = {
    "NoSuchBucket": "the bucket does not exist",
    "InvalidBucketName": "that is not a valid bucket name",
    "NoSuchKey": "the object does not exist",
    **dict.fromkeys(["AccessDenied", "403"], "access is denied to these AWS credentials"),
    **dict.fromkeys(["InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken"], _BAD_KEYS),
}
# Hours of embedding should outlast an outage. With growing pauses, these take about two minutes.
_ATTEMPTS_IN_A_RUN = 15
_CHANGED_OR_GONE = {"412", "PreconditionFailed", "404", "NoSuchKey", "405"}


class UnusableObjectError(InputError):
    """The fault lies with this one object, not with the service or the login."""


@dataclass(frozen=True)
class S3Object:
    url: str
    size: int
    etag: str
    version_id: str
    """Empty on a bucket without versioning."""


def list_objects(prefix_url: str) -> list[S3Object]:
    """Return the current version of every object in a folder, or of the one object so named."""
    bucket, prefix = _split(prefix_url)
    folder = f"{prefix.rstrip('/')}/" if prefix else ""
    with _client(prefix_url) as client:
        entries = _current_versions(client, bucket, prefix)
    return [
        S3Object(
            url=f"s3://{bucket}/{key}",
            size=entry["Size"],
            etag=entry["ETag"].strip('"'),
            version_id="" if entry.get("VersionId", "null") == "null" else entry["VersionId"],
        )
        for key, entry in sorted(entries.items())
        if (key == prefix or key.startswith(folder)) and not key.endswith("/")
    ]


def fetch_object(url: str, destination: Path) -> None:
    """Copy the current version of a small object."""
    with atomic(destination) as temporary:
        temporary.write_bytes(read_object(url))


def read_object(url: str) -> bytes:
    bucket, key = _split(url)
    with _client(url) as client:
        return bytes(client.get_object(Bucket=bucket, Key=key)["Body"].read())


def write_object(url: str, content: bytes) -> None:
    bucket, key = _split(url)
    with _client(url, "write") as client:
        client.put_object(Bucket=bucket, Key=key, Body=content)


class SlideCache:
    """Local copies of slides, shared by all processes that name the same folder.

    An entry is a folder named `<key>-<bytes>`, so its room is reserved before it is filled.
    Readers hold a shared `flock` on it, which the kernel releases however they end.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self.max_bytes = folder, max_bytes

    @contextmanager
    def open(self, objects: Sequence[S3Object], base_url: str) -> Iterator[Path]:
        """Yield a folder with just these versions, laid out as they are under `base_url`.

        Waits while slides in use fill the cache, so do not open one slide inside another.
        """
        paths = {item: _relative_path(item.url, base_url) for item in objects}
        size = sum(item.size for item in paths)
        if size > self.max_bytes:
            raise UnusableObjectError(
                f"{objects[0].url} needs {size:,} bytes, but the slide cache holds only "
                f"{self.max_bytes:,}. Raise the size of the cache."
            )
        entry = self.folder / f"{key_of(base_url, sorted(map(astuple, paths)))}-{size}"
        with ExitStack() as in_use:
            self._reserve(entry, size, in_use)
            with _locked(entry / "filling", fcntl.LOCK_EX):
                if not (entry / "whole").exists():
                    shutil.rmtree(entry / "files", ignore_errors=True)
                    for item, path in paths.items():
                        _download_pinned(item, entry / "files" / path)
                    (entry / "whole").touch()
            now = time.time_ns()  # The file system's own clock is too coarse to order uses.
            os.utime(entry, ns=(now, now))
            yield entry / "files"

    def empty(self) -> None:
        """Delete every slide that no process is reading."""
        with _locked(self.folder / "reserving", fcntl.LOCK_EX):
            self._make_room(self.max_bytes)

    def _reserve(self, entry: Path, size: int, in_use: ExitStack) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        while True:
            with _locked(self.folder / "reserving", fcntl.LOCK_EX):
                if entry.exists() or self._make_room(size):
                    entry.mkdir(mode=0o700, exist_ok=True)
                    in_use.enter_context(_locked(entry / "in-use", fcntl.LOCK_SH))
                    return
            time.sleep(0.1)

    def _make_room(self, size: int) -> bool:
        """Evict idle entries, least recently used first, and say whether `size` now fits."""
        sizes = {
            entry: int(match[1])
            for entry in self.folder.iterdir()
            if (match := re.fullmatch(r"[0-9a-f]{16}-(\d+)", entry.name))
        }
        excess = sum(sizes.values()) + size - self.max_bytes
        for entry in sorted(sizes, key=lambda entry: entry.stat().st_mtime_ns):
            if excess <= 0:
                break
            with (
                suppress(BlockingIOError),
                _locked(entry / "in-use", fcntl.LOCK_EX | fcntl.LOCK_NB),
            ):
                # First, so that an eviction killed halfway does not leave a "whole" slide.
                (entry / "whole").unlink(missing_ok=True)
                shutil.rmtree(entry, ignore_errors=True)  # NFS keeps the open lock file.
                excess -= sizes[entry]
        return excess <= 0


@contextmanager
def _locked(path: Path, operation: int) -> Iterator[None]:
    with path.open("a+") as file:
        fcntl.flock(file, operation)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough once a child has forked.


def _current_versions(client: Any, bucket: str, prefix: str) -> dict[str, dict[str, Any]]:
    def entries(operation: str, field: str) -> list[dict[str, Any]]:
        pages = client.get_paginator(operation).paginate(Bucket=bucket, Prefix=prefix)
        return [entry for page in pages for entry in page.get(field, [])]

    def described(key: str) -> dict[str, Any]:
        head = client.head_object(Bucket=bucket, Key=key)
        return {**head, "Size": head["ContentLength"]}

    try:
        versions = entries("list_object_versions", "Versions")
        return {entry["Key"]: entry for entry in versions if entry["IsLatest"]}
    except client.exceptions.ClientError as error:
        if error.response["Error"]["Code"] not in {"AccessDenied", "NotImplemented"}:
            raise
    # Many read-only roles may list objects but not versions.
    keys = [entry["Key"] for entry in entries("list_objects_v2", "Contents")]
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(keys, pool.map(described, keys), strict=True))


def _download_pinned(item: S3Object, destination: Path) -> None:
    bucket, key = _split(item.url)
    destination.parent.mkdir(parents=True, exist_ok=True)

    def pin(params: dict[str, Any], **_: object) -> None:
        params["IfMatch"] = f'"{item.etag}"'

    with _client(item.url, attempts=_ATTEMPTS_IN_A_RUN) as client:
        # `download_file` fetches ranges in parallel and retries them, but takes no If-Match.
        client.meta.events.register("before-parameter-build.s3", pin)
        # The current object comes first because reading by version takes a further permission.
        # "null" is the version of what was written before versioning was turned on.
        for version in ({}, {"VersionId": item.version_id or "null"}):
            try:
                client.download_file(bucket, key, str(destination), ExtraArgs=version)
                return
            except client.exceptions.ClientError as error:
                if error.response["Error"]["Code"] not in _CHANGED_OR_GONE:
                    raise
    raise UnusableObjectError(
        f"{item.url} was changed or deleted after it was listed, and the bucket no longer has "
        f"the pinned version (ETag {item.etag}). Bucket versioning keeps old versions."
    )


@contextmanager
def _client(url: str, verb: str = "read", attempts: int | None = None) -> Iterator[Any]:
    """Yield a client, and turn its failures into messages about `url`."""
    import boto3
    from boto3.exceptions import Boto3Error
    from botocore import exceptions
    from botocore.config import Config
    from s3transfer.exceptions import S3DownloadFailedError

    patience = Config(retries={"mode": "standard", "max_attempts": attempts}) if attempts else None
    try:
        client = boto3.Session().client("s3", config=patience)
    except (ValueError, exceptions.BotoCoreError) as error:
        raise InputError(f"Cannot {verb} {url}: check the AWS configuration. {error}") from error
    try:
        yield client
    except exceptions.NoCredentialsError as error:
        raise InputError(
            f"Cannot {verb} {url}: no AWS credentials were found. "
            "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        ) from error
    except exceptions.ParamValidationError as error:
        raise InputError(f"Cannot {verb} {url}: {error}") from error
    except exceptions.ClientError as error:
        if cause := _CAUSES.get(error.response["Error"]["Code"]):
            raise InputError(f"Cannot {verb} {url}: {cause}.") from error
        raise SlidegateError(f"Cannot {verb} {url}: {error}") from error
    except (exceptions.BotoCoreError, Boto3Error, S3DownloadFailedError) as error:
        raise SlidegateError(f"Cannot {verb} {url}: {error}") from error


def _split(url: str) -> tuple[str, str]:
    # Not urlsplit: "?" and "#" are ordinary characters in a key.
    if not (match := re.fullmatch(r"s3://([^/]+)/?(.*)", url, re.DOTALL)):
        raise InputError(f"'{url}' is not of the form s3://bucket/key.")
    return match[1], match[2]


def _relative_path(url: str, base_url: str) -> Path:
    base = f"{base_url.rstrip('/')}/"
    parts = url.removeprefix(base).split("/")
    if not url.startswith(base) or {"", ".", ".."} & set(parts):
        raise UnusableObjectError(f"{url} is not a plain path under {base}.")
    return Path(*parts)
