"""What text tables and workbooks have in common: rows of cells that hold clean text."""

from unicodedata import normalize

MAX_MEGABYTES = 200
"""The limit for a table."""
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u00ad"))

Grid = list[list[str]]


def clean_cell(cell: object) -> str:
    """Return a cell as text, without invisible characters or the spaces around it."""
    if isinstance(cell, str):
        return (cell if cell.isascii() else normalize("NFKC", cell.translate(_INVISIBLE))).strip()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
