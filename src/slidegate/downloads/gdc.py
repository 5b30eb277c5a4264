"""The Genomic Data Commons, through a manifest or the `files` search."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pydantic import AliasPath, BaseModel, Field

from slidegate.downloads.listings import plan_by_name, read_rows
from slidegate.downloads.plan import Checksum, DownloadPlan, RemoteFile
from slidegate.downloads.web import ask
from slidegate.errors import SlidegateError
from slidegate.study.sources import GdcSource

PAGE_SIZE = 1000


class _Hit(BaseModel):
    file_id: uuid.UUID
    file_name: str
    file_size: int
    md5sum: str


class _HitPage(BaseModel):
    hits: list[_Hit] = Field(validation_alias=AliasPath("data", "hits"))
    total: int = Field(validation_alias=AliasPath("data", "pagination", "total"))


def plan_gdc(source: GdcSource, slides: Mapping[str, str], study_folder: Path) -> DownloadPlan:
    """Find each slide in the source's manifest or, without one, through the GDC's search."""
    endpoint = source.endpoint.rstrip("/")
    if source.manifest is None:
        files = _search(endpoint, slides.values()) if slides else ()
        return plan_by_name(slides, files, "the GDC's open slide images of that patient")
    manifest = study_folder / source.manifest.expanduser()
    return plan_by_name(slides, _read_manifest(manifest, endpoint), manifest.name)


def _read_manifest(path: Path, endpoint: str) -> Iterator[RemoteFile]:
    columns = {"id": ("id", "file_id"), "filename": ("filename",), "md5": ("md5", "md5sum")}
    for row in read_rows(path, columns):
        try:
            file_id = uuid.UUID(row.cells["id"])
        except ValueError:
            raise row.error(f"'{row.cells['id']}' is not the UUID of a GDC file.") from None
        yield row.remote_file(f"{endpoint}/data/{file_id}", row.cells["filename"])


def _search(endpoint: str, patients: Iterable[str]) -> Iterator[RemoteFile]:
    # By patient, because a file's name holds a UUID that tables do not have.
    conditions = {
        "cases.submitter_id": sorted({patient.upper() for patient in patients}),
        "files.data_type": ["Slide Image"],
        "files.access": ["open"],
    }
    filters = [
        {"op": "in", "content": {"field": field, "value": values}}
        for field, values in conditions.items()
    ]
    query = {
        "filters": {"op": "and", "content": filters},
        "fields": ",".join(_Hit.model_fields),
        "format": "json",
        "sort": "file_id:asc",
        "size": PAGE_SIZE,
    }
    seen = 0
    while True:
        page = ask(_HitPage, "POST", f"{endpoint}/files", json={**query, "from": seen})
        for hit in page.hits:
            checksum = Checksum("md5", hit.md5sum.lower())
            yield RemoteFile(
                f"{endpoint}/data/{hit.file_id}", hit.file_name, hit.file_size, checksum
            )
        seen += len(page.hits)
        if seen >= page.total:
            return
        if not page.hits:
            raise SlidegateError(
                f"The GDC listed only {seen:,} of {page.total:,} files. Try again."
            )
