"""What a download will do. Every source is reduced to URLs, names, sizes and checksums."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from slidegate.errors import listing

# One visible entry of a folder, on any operating system.
_PLAIN_NAME = re.compile(r"[^./\\:\x00-\x1f][^/\\:\x00-\x1f]*")


@dataclass(frozen=True)
class Checksum:
    algorithm: str
    value: str
    part_size: int | None = None
    """Set when `value` is the ETag of an object that was uploaded to S3 in parts."""


@dataclass(frozen=True)
class RemoteFile:
    url: str
    name: str
    size: int | None = None
    checksum: Checksum | None = None


@dataclass(frozen=True)
class PlannedSlide:
    slide_id: str
    name: str
    """The file, or the folder of `files`, that the slide becomes."""
    files: tuple[RemoteFile, ...]
    is_folder: bool = False
    mpp: float | None = None
    """The pixel size that the service reports for an image that does not hold its own."""

    @property
    def size(self) -> int | None:
        sizes = [file.size for file in self.files if file.size is not None]
        return sum(sizes) if len(sizes) == len(self.files) else None


@dataclass(frozen=True)
class DownloadPlan:
    slides: list[PlannedSlide]
    unavailable: dict[str, str] = field(default_factory=dict)
    """Why each of the other slides cannot be fetched."""


def choose(slide_ids: Iterable[str], offers: Iterable[PlannedSlide], place: str) -> DownloadPlan:
    """Plan the slides for which `place` makes exactly one offer that is safe to store."""
    offers_by_slide: dict[str, list[PlannedSlide]] = {slide_id: [] for slide_id in slide_ids}
    for offer in dict.fromkeys(offers):
        offers_by_slide[offer.slide_id].append(offer)
    claims = Counter(
        found[0].name.casefold() for found in offers_by_slide.values() if len(found) == 1
    )
    plan = DownloadPlan([])
    for slide_id, found in offers_by_slide.items():
        if objection := _objection(found, claims, place):
            plan.unavailable[slide_id] = objection
        else:
            plan.slides.append(found[0])
    return plan


def _objection(found: Sequence[PlannedSlide], claims: Counter[str], place: str) -> str | None:
    if not found:
        return f"not found in {place}"
    if len(found) > 1:
        names = listing(slide.files[0].name for slide in found)
        return f"ambiguous: {place} has {len(found)} matches ({names})"
    [slide] = found
    for name in (slide.name, *(file.name for file in slide.files)):
        if not _PLAIN_NAME.fullmatch(name):
            return f"{name!r} is not a plain file name"
    if slide.name.lower().endswith(".mrxs"):
        return "an MRXS slide is a file and a folder, which one URL cannot give"
    if claims[slide.name.casefold()] > 1:
        return f"ambiguous: another slide id also leads to {slide.name}"
    return None
