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
    """The path or s3:// address of a CSV, TSV or Excel file."""
    sheet: str | None = None
    """The Excel sheet to read. It is needed if several sheets hold a table."""
    url: Url | None = None
    """An address from which the file is downloaded if it is missing. It needs `sha256`."""
    sha256: Sha256 | None = None
    """The file's SHA-256 checksum. A table that differs from it is refused."""

    shorthand = "path"

    @model_validator(mode="after")
    def _download_is_pinned(self) -> Self:
        if self.url and not self.sha256:
            raise ValueError("'url' needs a 'sha256', by which the download is checked")
        return self


class Join(Section):
    """A further table, whose columns are added to the cohort's table."""

    table: Table
    """The table to join."""
    by: Literal["patient", "sample"] = "patient"
    """Whether the ids in the joined table name patients or samples."""
    column: str | None = None
    """The joined table's id column, if its name is unusual."""
    keep: Where = {}
    """Use only the rows of the joined table that have these values, as in the cohort's `keep`."""
    take: OneOrMore[str] = []
    """The columns to add. They replace any columns of the same name. Default: all columns."""


class Match(Section):
    """How rows that are patients find their slide files."""

    pattern: str = _STARTS_WITH_PATIENT
    """The form of the file names, with one {column} for a cell of the row, and * for any text."""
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
    """The rows to leave out: column names, each with the values to look for, as in `keep`."""
    reason: Text
    """Why the rows are left out. The audit shows this text."""


class Mask(Section):
    """Marks one task's label as unknown in some rows, or in all of them."""

    task: Name
    """The task whose label is treated as unknown."""
    where: Where = {}
    """The rows to mask: column names, each with the values to look for. Default: all rows."""
    reason: Text
    """Why the label is masked. The audit shows this text."""


class ImportedFeatures(Section):
    """Feature files made by CLAM, TRIDENT, STAMP, slide2vec or the M3C2 authors' code."""

    path: Text
    """A folder of .h5 or .pt files."""
    context: Text | None = None
    """A folder of .h5 files for the same slides at a second, lower magnification."""
    encoder: Text | None = None
    """The name of the encoder that made the features. Give it if the files do not state it."""
    tile_um: PositiveFloat | None = None
    """The side of a tile in micrometres. Give it if the files do not state it."""

    shorthand = "path"


class RegionChoice(Section):
    """Which of a slide's outlines say where its tiles are taken."""

    keep: OneOrMore[Text] = []
    """The classes of outline within which tiles are taken. Default: all outlines or, with `drop`,
    all tissue."""
    drop: OneOrMore[Text] = []
    """The classes of outline within which no tiles are taken."""
    missing: Literal["skip", "all_tissue"] = "skip"
    """Whether a slide without an outline gets the status `no_outline`, or is used whole."""
    origin: Literal["scanned_area", "image"] | None = None
    """From which corner the coordinates count, for slides whose scanned area is only part of the
    image. Default: the scanned area for GeoJSON, as in QuPath, and the image for XML."""


class Regions(RegionChoice):
    """Outlines that a pathologist has drawn."""

    path: Text
    """A folder of QuPath GeoJSON, ASAP XML or Aperio XML files, each named after its slide."""

    shorthand = "path"

    @property
    def choice(self) -> RegionChoice:
        return RegionChoice(**self.model_dump(exclude={"path"}))


class Cohort(Section):
    role: Literal["internal", "external"]
    """Internal cohorts are used to train and tune the model. External ones only test it."""
    table: Table
    """The table that lists the patients or slides, and their labels."""
    slides: Text | None = None
    """The folder or s3:// prefix that holds the slides. Its subfolders are searched too."""
    features: ImportedFeatures | None = None
    """Another tool's feature files, in place of `slides`."""
    regions: Regions | None = None
    """[Outlines](outlines.md) that say from which part of each slide tiles are taken."""
    fetch: SlideSource | None = None
    """Where `slidegate fetch` finds the slides."""
    mpp: PositiveFloat | None = None
    """The micrometres per pixel of slides for which the table gives none. It overrides the value in
    the slide files."""
    columns: dict[Name, OneOrMore[str]] = {}
    """The table's header for any of: patient_id, slide_id, sample_id, hospital, grade, mpp, a task,
    or a task's score."""
    values: dict[Name, Name | Spellings] = {}
    """How this table writes each task's classes: the name of one of the task's codings, or further
    spellings of each class."""
    join: list[Join] = []
    """Further tables whose columns are added to this one, such as a table of copy numbers."""
    match: Match | None = None
    """How to find each patient's slide files, when the table has a row per patient."""
    keep: Where = {}
    """Use only the rows that have, in each of these columns, one of the values listed."""
    exclude: list[Exclusion] = []
    """Rows to leave out."""
    mask: list[Mask] = []
    """Labels to treat as unknown."""
    id_prefix: Annotated[str, StringConstraints(pattern=r"^[\w-]*$")] = ""
    """Text to put before every patient and slide id, for when two cohorts use the same ids."""
    dates_as_ids: bool = False
    """Accept ids that look like dates or times. Otherwise the audit stops on them."""

    @property
    def location(self) -> str:
        """Where the cohort's slides or feature files are."""
        return self.features.path if self.features else str(self.slides)

    @property
    def tables(self) -> dict[str, Table]:
        """All of the cohort's tables, under the keys `main`, `join0`, `join1`, ... and `match`."""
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
