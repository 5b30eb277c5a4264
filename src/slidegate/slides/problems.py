"""Failures that are a slide's fault."""

from typing import Literal

from slidegate.errors import InputError

Status = Literal[
    "unreadable",
    "unsupported",
    "focal_stack",
    "not_brightfield",
    "no_pixel_size",
    "too_coarse",
    "too_large",
    "too_small",
    "no_tissue",
    "no_stains",
    "no_tumour",
    "no_outline",
    "bad_outline",
]


class SlideProblem(InputError):
    """A slide gives no tiles. The message names the cause and the remedy."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)  # Both, so that it survives the trip from a worker.
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


class DamagedRegion(Exception):
    """Part of a slide cannot be decoded. The rest may be fine, so this never leaves the package."""


def unreadable(cause: object) -> SlideProblem:
    return SlideProblem(
        "unreadable",
        f"The slide cannot be read: {str(cause).rstrip('.')}. "
        "Copy or download it again, or export it from the scanner's software as SVS or OME-TIFF.",
    )


def truncated() -> SlideProblem:
    return unreadable("the file is truncated: it ends before its image data does")


def unsupported(cause: str) -> SlideProblem:
    return SlideProblem(
        "unsupported", f"{cause}. Export each scan as an SVS or OME-TIFF file of its own."
    )


def refuse_stack(planes: int) -> None:
    """Refuse a file with several planes. Its first plane is often the furthest out of focus."""
    if planes > 1:
        raise SlideProblem(
            "focal_stack",
            f"The file holds {planes} planes of one scan, as a focal stack or a time series does. "
            "Export the sharpest plane, or an extended-focus image.",
        )


def too_large(message: str) -> SlideProblem:
    return SlideProblem("too_large", message)


def not_brightfield(cause: str) -> SlideProblem:
    return SlideProblem(
        "not_brightfield", f"{cause}. Use a brightfield scan, exported as one 8-bit RGB image."
    )
