"""Bring one remote file to a hidden path, continuing from whatever is already there."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import requests
from requests.exceptions import ChunkedEncodingError, ContentDecodingError, SSLError
from tenacity import RetryCallState, RetryError, Retrying, retry_if_exception_type

from slidegate.downloads import checks, web
from slidegate.downloads.checks import Digest, WrongBytesError
from slidegate.downloads.plan import RemoteFile

_CHUNK_BYTES = 256 * 1024
_TRIES_WITHOUT_PROGRESS = 3


class _BrokeOffError(Exception):
    """The body ended early; asking for the rest may work."""


class PartialFile:
    """A download that carries on from the bytes already at its path."""

    def __init__(self, file: RemoteFile, path: Path, on_progress: Callable[[int], None]) -> None:
        """`on_progress` gets the length of the file so far."""
        self._file, self._path, self._on_progress = file, path, on_progress
        # The server's name for the version that the bytes so far belong to.
        self._validator = path.with_suffix(".validator")
        self._digest = Digest(file.checksum)

    def complete(self, session: requests.Session) -> str:
        """Download and verify the file, and return its MD5."""
        if self._path.exists():
            self._digest.read(self._path)
            self._on_progress(self._digest.size)
        if self._digest.size:
            self._download(session)
            # Bytes left by an earlier run may be the bad ones, so they earn one fresh start.
            with suppress(WrongBytesError):
                return self._verified_md5()
        self._download(session)
        return self._verified_md5()

    def _verified_md5(self) -> str:
        try:
            checks.verify(self._path, self._digest, self._file)
        except WrongBytesError:
            self._discard()
            raise
        self._validator.unlink(missing_ok=True)
        return self._digest.md5

    def _download(self, session: requests.Session) -> None:
        furthest = last_useful_try = 0

        def is_stuck(tries: RetryCallState) -> bool:
            nonlocal furthest, last_useful_try
            if self._digest.size > furthest:
                furthest, last_useful_try = self._digest.size, tries.attempt_number
            return tries.attempt_number - last_useful_try == _TRIES_WITHOUT_PROGRESS

        resuming = Retrying(retry=retry_if_exception_type(_BrokeOffError), stop=is_stuck)
        try:
            resuming(self._request_the_rest, session)
        except RetryError:
            raise WrongBytesError(
                f"the transfer keeps breaking off, after {furthest:,} bytes at most"
            ) from None

    def _request_the_rest(self, session: requests.Session) -> None:
        if self._path.exists() and self._digest.size == self._file.size:
            return
        headers = {"Accept-Encoding": "identity", **self._range_headers()}
        with session.get(
            self._file.url, headers=headers, stream=True, timeout=web.TIMEOUT
        ) as response:
            if response.status_code == requests.codes.range_not_satisfiable:
                self._discard()
                raise _BrokeOffError
            response.raise_for_status()
            try:
                if response.status_code == requests.codes.partial_content:
                    self._take_range(response)
                else:
                    self._take_whole(response)
            except (ChunkedEncodingError, requests.ConnectionError, SSLError) as error:
                raise _BrokeOffError from error
            except ContentDecodingError as error:
                self._discard()
                raise _BrokeOffError from error

    def _range_headers(self) -> dict[str, str]:
        if not self._digest.size:
            return {}
        # A closed range where possible, as the GDC's own client sends.
        last = self._file.size - 1 if self._file.size else ""
        headers = {"Range": f"bytes={self._digest.size}-{last}"}
        if self._file.checksum:
            return headers
        # With neither, nothing would notice halves of two different files.
        validator = self._validator.read_text() if self._validator.exists() else ""
        return {**headers, "If-Range": validator} if validator else {}

    def _take_range(self, response: requests.Response) -> None:
        span = re.search(r"(\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        replaced = not self._file.checksum and self._validator_differs(response)
        if not span or int(span[1]) != self._digest.size or replaced:
            self._discard()
            raise _BrokeOffError
        checks.check_size(int(span[2]), self._file)
        self._append(response.iter_content(_CHUNK_BYTES))
        if self._digest.size < int(span[2]):
            raise _BrokeOffError

    def _validator_differs(self, response: requests.Response) -> bool:
        """Some servers honour Range but ignore If-Range."""
        return not self._validator.exists() or self._validator.read_text() != _validator(response)

    def _take_whole(self, response: requests.Response) -> None:
        # Look before discarding: a maintenance page must not cost the gigabytes already here.
        chunks = response.iter_content(_CHUNK_BYTES)
        first = next(chunks, b"")
        checks.refuse_web_page(first)
        length = response.headers.get("Content-Length", "")
        if length.isdecimal() and "Content-Encoding" not in response.headers:
            checks.check_size(int(length), self._file)
        if not (length or response.raw.chunked or checks.truncation_would_show(self._file)):
            raise WrongBytesError(
                "the server gives no length, so a cut-off file would go unnoticed; "
                "add its size or checksum to the list"
            )
        self._discard()
        self._validator.write_text(_validator(response))
        self._append(chain([first], chunks))
        if self._digest.size < (self._file.size or 0):
            raise _BrokeOffError

    def _append(self, chunks: Iterable[bytes]) -> None:
        with self._path.open("ab") as output:
            for chunk in chunks:
                output.write(chunk)
                self._digest.update(chunk)
                if self._file.size is not None and self._digest.size > self._file.size:
                    break
                self._on_progress(self._digest.size)
            # A power cut must not leave a verified name on unwritten blocks.
            output.flush()
            os.fsync(output.fileno())

    def _discard(self) -> None:
        self._path.unlink(missing_ok=True)
        self._validator.unlink(missing_ok=True)
        self._digest = Digest(self._file.checksum)


def _validator(response: requests.Response) -> str:
    etag = response.headers.get("ETag", "")
    # If-Range takes no weak ETag.
    return etag if etag.startswith('"') else response.headers.get("Last-Modified", "")
