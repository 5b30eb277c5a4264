"""Numbers, lengths and XML, as files state them."""

import math
from xml.etree import ElementTree

from slidegate.slides.problems import unreadable

_MICRONS_IN = {
    **dict.fromkeys(["µm", "μm", "um", "micron", "microns", "micrometer", "micrometre"], 1.0),
    "\\u00b5m": 1.0,  # ImageJ writes the escape itself.
    "pm": 1e-6,
    "å": 1e-4,
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
    "dm": 1e5,
    "m": 1e6,
    **dict.fromkeys(["in", "inch", "inches"], 25_400.0),
}


def number(text: object) -> float | None:
    """Return None for anything but a finite number. Some scanners write a decimal comma."""
    try:
        value = float(str(text).replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def microns(length: float | None, unit: str) -> float | None:
    """Return None for a length that is missing, zero or in an unknown unit, such as 'pixel'."""
    return (length or 0) * _MICRONS_IN.get(unit.strip().lower(), 0) or None


def parse_xml(text: str | bytes, what: str) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise unreadable(f"its {what} is damaged ({error})") from error
