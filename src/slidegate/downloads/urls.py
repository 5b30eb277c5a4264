"""Any list of URLs: one a line, or a table that may add names, sizes and checksums."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from urllib.parse import unquote, urlsplit

from slidegate.cohorts.tables import is_workbook, require_table
from slidegate.downloads.listings import Row, plan_by_name, read_rows
from slidegate.downloads.plan import DownloadPlan, RemoteFile
from slidegate.errors import InputError
from slidegate.runtime.text import decode
from slidegate.slides.formats import slide_suffix
from slidegate.study.sources import UrlSource

_URL = re.compile(r"https?://[^\s/\[\]]+/.*", re.IGNORECASE)


def plan_urls(source: UrlSource, slides: Iterable[str], study_folder: Path) -> DownloadPlan:
    """Find each slide in the source's list of URLs."""
    path = study_folder / source.list.expanduser()
    rows = _bare_urls(path) or read_rows(
        path,
        required={"url": ("url", "link", "download_url")},
        optional={"name": ("name", "filename"), "slide_id": ("slide_id", "wsi_id")},
    )
    files = [_remote_file(row, source.endpoint) for row in rows if row.cells["url"]]
    slide_files = [file for file in files if slide_suffix(PurePath(file.name))]
    if not slide_files:
        raise InputError(
            f"{path} lists no slide. Where a URL does not end in the slide's file name, "
            "give that, such as slide-1.svs, in a `name` column."
        )
    return plan_by_name(slides, slide_files, path.name)


def _bare_urls(path: Path) -> list[Row]:
    """Return the rows of a list without a header, and none for a table."""
    require_table(path)
    text = "" if is_workbook(path) else decode(path.read_bytes(), path.name)
    rows = [
        Row(f"{path}, line {number}", {"url": line})
        for number, line in enumerate(map(str.strip, text.splitlines()), start=1)
        if line and not line.startswith("#")
    ]
    return rows if rows and _URL.fullmatch(rows[0].cells["url"]) else []


def _remote_file(row: Row, endpoint: str | None) -> RemoteFile:
    url = row.cells["url"]
    if endpoint and "://" not in url:
        url = f"{endpoint.rstrip('/')}/{url.lstrip('/')}"
    if not _URL.fullmatch(url):
        raise row.error(f"'{url}' is not an http or https URL. Relative URLs need `endpoint`.")
    in_url = unquote(urlsplit(url).path.rpartition("/")[2])
    names = [row.cells.get("slide_id", ""), row.cells.get("name", ""), in_url]
    name = next(filter(None, names), "")
    suffix = next(filter(None, (slide_suffix(PurePath(each)) for each in names)), "")
    return row.remote_file(url, name if name.lower().endswith(suffix) else name + suffix)
