"""A cohort's `fetch:` section: where `slidegate fetch` finds its slides."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from slidegate.study.base import Section

Endpoint = Annotated[str, StringConstraints(pattern=r"^https?://[^/\s]\S*$")]


class GdcSource(Section):
    """TCGA slides from the Genomic Data Commons."""

    source: Literal["gdc"] = "gdc"
    manifest: Path | None = None
    """A manifest file from the GDC portal. Without one, the table's slide ids are looked up at the
    GDC."""
    endpoint: Endpoint = "https://api.gdc.cancer.gov"
    """The address of the GDC's service, or of a mirror of it."""


class IdcSource(Section):
    """TCGA and CPTAC slides, as DICOM, from the Imaging Data Commons' public buckets."""

    source: Literal["idc"] = "idc"
    endpoint: Endpoint = "https://s3.us-east-1.amazonaws.com"
    """The address of the storage service that holds IDC's files, or of a mirror of it."""


class AllenSource(Section):
    """IvYGAP slides, as JPEG, from the Allen Institute."""

    source: Literal["allen"] = "allen"
    endpoint: Endpoint = "https://api.brain-map.org"
    """The address of the Allen Institute's service, or of a mirror of it."""


class UrlSource(Section):
    """Any slides that a table of URLs lists."""

    source: Literal["urls"] = "urls"
    list: Path
    """A table with a `url` column and, optionally, `name`, `size` and `md5` or `sha256`."""
    endpoint: Endpoint | None = None
    """The address to put before each relative URL in the list."""


SlideSource = Annotated[
    GdcSource | IdcSource | AllenSource | UrlSource, Field(discriminator="source")
]
