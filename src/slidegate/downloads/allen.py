"""IvYGAP through the Allen Institute's RESTful Model Access.

A slide id names a sub-block of tissue, such as W4-1-1-F.2.02. The atlas has several H&E sections
of each; the middle one stands for the sub-block.
"""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from pydantic import BaseModel

from slidegate.downloads.plan import DownloadPlan, PlannedSlide, RemoteFile, choose
from slidegate.downloads.web import ask
from slidegate.errors import SlidegateError
from slidegate.study.sources import AllenSource

# Anything else could change the meaning of the query, and names no specimen.
_SPECIMEN = re.compile(r"[A-Za-z0-9.-]+")


class _Image(BaseModel):
    id: int
    section_number: int
    failed: bool | None = None
    resolution: float | None = None


class _DataSet(BaseModel):
    failed: bool | None = None
    sub_images: list[_Image]


class _DataSetPage(BaseModel):
    total_rows: int = 0
    msg: list[_DataSet] | str
    """The reason, when the query failed."""


def plan_allen(source: AllenSource, slides: Iterable[str]) -> DownloadPlan:
    """Look each slide up at the Allen Institute, and plan the download of its middle section."""
    api = f"{source.endpoint.rstrip('/')}/api/v2"

    def offer(slide_id: str) -> PlannedSlide | None:
        if not (sections := _sections(api, slide_id)):
            return None
        image = sections[len(sections) // 2]
        file = RemoteFile(f"{api}/image_download/{image.id}", f"{slide_id}.jpg")
        return PlannedSlide(slide_id, file.name, (file,), mpp=image.resolution)

    with ThreadPoolExecutor(4) as pool:
        offers = filter(None, pool.map(offer, filter(_SPECIMEN.fullmatch, slides)))
        return choose(slides, offers, "the Allen Institute's H&E images")


def _sections(api: str, specimen: str) -> list[_Image]:
    """Return a specimen's usable H&E images in the order that they were cut."""
    criteria = (
        "model::SectionDataSet,rma::criteria,"
        f"specimen[external_specimen_name$eq'{specimen.upper()}'],treatments[name$eq'H&E'],"
        "rma::include,sub_images"
    )
    data_sets: list[_DataSet] = []
    while True:
        query = {"criteria": criteria, "start_row": len(data_sets)}
        page = ask(_DataSetPage, "GET", f"{api}/data/query.json", params=query)
        if isinstance(page.msg, str):
            raise SlidegateError(f"The Allen Institute refused to look up {specimen}: {page.msg}")
        data_sets += page.msg
        if not page.msg or len(data_sets) >= page.total_rows:
            break
    images = [
        image
        for data_set in data_sets
        for image in data_set.sub_images
        if not (data_set.failed or image.failed)
    ]
    return sorted(images, key=lambda image: (image.section_number, image.id))
