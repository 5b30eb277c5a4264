"""Which series a DICOM file belongs to. Finding slides needs this, and none of the codecs."""

import struct
from pathlib import Path

from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_partial
from pydicom.tag import Tag

HEADER_ERRORS = (
    *(InvalidDicomError, BytesLengthException, NotImplementedError),
    *(OSError, EOFError, ValueError, struct.error),
)
_SERIES = Tag("SeriesInstanceUID")


def series_of(path: Path) -> str | None:
    """Return the file's series, or None if it is not DICOM."""
    try:
        with path.open("rb") as file:
            element = read_partial(file, lambda tag, *_: tag > _SERIES).get_item(_SERIES)
    except HEADER_ERRORS:
        return None
    # Taken raw, because pydicom warns of every scanner's slightly malformed identifiers.
    return element.value.rstrip(b"\0 ").decode("latin-1") if element and element.value else None
