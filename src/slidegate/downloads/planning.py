"""Turn a cohort's source and slide ids into a plan."""

from collections.abc import Mapping
from pathlib import Path

from slidegate.downloads.allen import plan_allen
from slidegate.downloads.gdc import plan_gdc
from slidegate.downloads.idc import plan_idc
from slidegate.downloads.plan import DownloadPlan, PlannedSlide
from slidegate.downloads.urls import plan_urls
from slidegate.study.sources import AllenSource, GdcSource, IdcSource, SlideSource, UrlSource

__all__ = ["DownloadPlan", "PlannedSlide", "plan_downloads"]


def plan_downloads(
    source: SlideSource, slides: Mapping[str, str], study_folder: Path
) -> DownloadPlan:
    """Look up `slides` (slide id to patient id), without downloading or writing anything.

    Only a GDC manifest and a URL list are planned offline. The other sources, IDC included,
    ask their `endpoint`.
    """
    match source:
        case GdcSource():
            return plan_gdc(source, slides, study_folder)
        case IdcSource():
            return plan_idc(source, slides)
        case AllenSource():
            return plan_allen(source, slides)
        case UrlSource():
            return plan_urls(source, slides, study_folder)
