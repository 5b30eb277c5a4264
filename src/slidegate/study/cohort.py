"""An entry of `cohorts:`: where its table and slides are, and what to make of them."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, StringConstraints, model_validator

from slidegate.study.base import Name, OneOrMore, Section
from slidegate.study.scheme import Spellings
from slidegate.study.sources import SlideSource

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Url = Annotated[str, StringConstraints(pattern="^https?://")]
Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$", to_lower=True)]
# Picks the rows in which every named column has one of its listed values.
Where = dict[str, OneOrMore[str]]
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_STARTS_WITH_PATIENT = "{patient_id}*"


class Table(Section):
    path: Text
    """A CSV, TSV or Excel file: local or on s3://."""
    sheet: str | None = None
    """Needed if several sheets hold a table."""
    url: Url | None = None
    """Where to download the file from while it is absent. It needs `sha256`."""
    sha256: Sha256 | None = None
    """The file's SHA-256 checksum. A table that differs from it is refused."""

    shorthand = "path"

    @model_validator(mode="after")
    def _download_is_pinned(self) -> Self:
        if self.url and not self.sha256:
            raise ValueError("'url' needs a 'sha256', by which the download is checked")
        return self


class Join(Section):
    table: Table
    """The table to join."""
    by: Literal["patient", "sample"] = "patient"
    """What its ids name."""
    column: str | None = None
    """The joined table's id column, if its name is unusual."""
    keep: Where = {}
    """Only these of its rows, chosen as by the cohort's `keep`."""
    take: OneOrMore[str] = []
    """Columns to bring over, in place of any of the same name. Default: all."""


class Match(Section):
    """How rows that are patients find their slide files."""

    pattern: str = _STARTS_WITH_PATIENT
    """A file name with one {column} and any number of *."""
    table: Table | None = None
    """A table of patient ids and file names, in place of the pattern."""

    shorthand = "pattern"

    @model_validator(mode="after")
    def _gives_one_way(self) -> Self:
        if self.table and self.pattern != _STARTS_WITH_PATIENT:
            raise ValueError("give either 'pattern' or 'table'")
        if len(PLACEHOLDER.findall(self.pattern)) != 1:
            raise ValueError("the pattern needs exactly one {column}, as in '{patient_id} *'")
        return self


class Exclusion(Section):
    where: Where = Field(min_length=1)
    """The rows, chosen as by `keep`."""
    reason: Text
    """Shown in the audit."""


class Mask(Section):
    task: Name
    """Whose label becomes unknown."""
    where: Where = {}
    """The rows, chosen as by `keep`. Default: all of the cohort's."""
    reason: Text
    """Shown in the audit."""


class ImportedFeatures(Section):
    """Feature files made by CLAM, TRIDENT, STAMP or the M3C2 authors' code."""

    path: Text
    """A folder of .h5 files."""
    context: Text | None = None
    """The folder of the second, lower magnification."""
    encoder: Text | None = None
    """What made the features. Needed where the files do not say."""
    tile_um: PositiveFloat | None = None
    """Side of a tile in micrometres. Needed where the files do not say."""

    shorthand = "path"


class Cohort(Section):
    role: Literal["internal", "external"]
    """Internal cohorts train and tune. External ones are only scored."""
    table: Table
    """The labels."""
    slides: Text | None = None
    """A folder, searched with its subfolders, or an s3:// prefix."""
    features: ImportedFeatures | None = None
    """Another tool's feature files, in place of `slides`."""
    fetch: SlideSource | None = None
    """Where `slidegate fetch` finds the slides."""
    mpp: PositiveFloat | None = None
    """Pixel size of the slides for which the table gives none. It overrides their files'."""
    columns: dict[Name, OneOrMore[str]] = {}
    """Headers of patient_id, slide_id, sample_id, hospital, grade, mpp, a task or its score."""
    values: dict[Name, Name | Spellings] = {}
    """For a task: the name of one of its codings, or further spellings of its classes."""
    join: list[Join] = []
    """Further tables, such as copy numbers."""
    match: Match | None = None
    """How rows that are patients find their files."""
    keep: Where = {}
    """Only the rows that have, in each of these columns, one of the values listed."""
    exclude: list[Exclusion] = []
    """Rows to leave out."""
    mask: list[Mask] = []
    """Labels to treat as unknown."""
    id_prefix: Annotated[str, StringConstraints(pattern=r"^[\w-]*$")] = ""
    """Put before patient and slide ids, where cohorts number theirs alike."""
    dates_as_ids: bool = False
    """Accept ids that look like dates or times. Otherwise the audit stops on them."""

    @property
    def location(self) -> str:
        """Where the cohort's slides or feature files are."""
        return self.features.path if self.features else str(self.slides)

    @property
    def tables(self) -> dict[str, Table]:
        tables = {"main": self.table} | {f"join{n}": j.table for n, j in enumerate(self.join)}
        return tables | ({"match": self.match.table} if self.match and self.match.table else {})

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.slides is None) == (self.features is None):
            raise ValueError("give either 'slides' or 'features'")
        if is_s3(self.location) and (self.fetch or self.features):
            raise ValueError("'fetch' and 'features' need a local folder, not s3://")
        return self


def is_s3(location: str) -> bool:
    return location.startswith("s3://")
