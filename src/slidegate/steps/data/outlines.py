"""A study's outlines: their copies in the data version, and their audit."""

import shutil
from collections import Counter
from collections.abc import Iterator

import pandas as pd

from slidegate.cohorts.checks import Check, Suite, one_of
from slidegate.cohorts.outline_matching import outlines_for
from slidegate.cohorts.tables import load_csv, save_csv
from slidegate.errors import listing
from slidegate.runtime.files import file_digest
from slidegate.slides.outline_choice import OutlineFile, is_among
from slidegate.slides.problems import SlideProblem
from slidegate.steps.context import Context
from slidegate.study.cohort import RegionChoice
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_CHECKS = [
    Check(
        "slides without outlines",
        "warning",
        one_of("lacking", ""),
        "{lacking}",
        "Name each file after its slide. These get the status no_outline, unless `regions.missing` "
        "is all_tissue and they have no file.",
    ),
    Check(
        "classes of outline that are passed over",
        "warning",
        one_of("unused", ""),
        "{unused}",
        "If one is another spelling of a class under `keep` or `drop`, add it there.",
    ),
    Check(
        "outlines that cannot be read",
        "error",
        one_of("problem", ""),
        "{problem}",
        "Export them again.",
    ),
    Check(
        "a class that no outline has",
        "error",
        one_of("unknown", ""),
        "{unknown}",
        "Write it under `regions` as the files do, or remove it.",
    ),
]


def copy_outlines(slides: pd.DataFrame, files: pd.DataFrame, context: Context) -> None:
    """Copy each slide's file beside the tables, and list it with what the study takes of it."""
    workspace, rows = context.workspace, []
    for name, own in slides.groupby("cohort"):
        if regions := context.study.cohorts[name].regions:
            paths = dict(zip(own["slide_id"], own["path"], strict=True))
            found = outlines_for(
                paths, workspace.locate(regions.path), files.loc[files["cohort"] == name, "path"]
            )
            (folder := workspace.outline_list.with_name(name)).mkdir(parents=True)
            for slide_id in sorted(paths):
                file = checksum = ""
                if source := found.get(slide_id):
                    file = f"{name}/{slide_id}{source.suffix.lower()}"
                    checksum = file_digest(shutil.copyfile(source, folder.parent / file), "md5")
                rows.append((name, slide_id, file, checksum, regions.choice.model_dump_json()))
    if rows:
        columns = ["cohort", "slide_id", "file", "checksum", "choice"]
        save_csv(pd.DataFrame(rows, columns=columns), workspace.outline_list)


def outline_files(workspace: Workspace) -> dict[str, OutlineFile]:
    """Return the outlines of the data version, for each slide that is not used whole."""
    if not (listed := workspace.outline_list).exists():
        return {}
    found = {}
    for row in load_csv(listed).itertuples():
        choice = RegionChoice.model_validate_json(row.choice)
        if row.file or choice.missing == "skip":
            path = listed.parent / row.file if row.file else None
            found[row.slide_id] = OutlineFile(path, choice, row.checksum)
    return found


def outline_suite(study: Study, workspace: Workspace) -> Suite:
    rows = []
    if workspace.outline_list.exists():
        for name, slides in load_csv(workspace.outline_list).groupby("cohort"):
            regions = study.cohorts[name].regions
            assert regions is not None
            rows += [{"file": name} | row for row in _faults(slides, regions, workspace)]
    table = pd.DataFrame(
        rows, columns=["file", "lacking", "unused", "problem", "unknown"], dtype=str
    )
    return Suite("outlines", table.fillna(""), _CHECKS)


def _faults(
    slides: pd.DataFrame, choice: RegionChoice, workspace: Workspace
) -> Iterator[dict[str, str]]:
    from slidegate.slides.outline_files import read_outlines

    classes: dict[str, str] = {}
    unused: Counter[str] = Counter()
    named = [*choice.keep, *choice.drop]
    for slide in slides.itertuples():
        try:
            outlines = (
                read_outlines(workspace.outline_list.parent / slide.file) if slide.file else []
            )
        except SlideProblem as problem:
            yield {"problem": problem.message}
            continue
        classes |= {name.casefold(): name for outline in outlines for name in outline.classes}
        unused.update({" / ".join(o.classes) for o in outlines if named and not is_among(o, named)})
        if not slide.file:
            yield {"lacking": f"{slide.slide_id} has no file"}
        elif choice.keep and not any(is_among(outline, choice.keep) for outline in outlines):
            yield {"lacking": f"{slide.slide_id} has none of {listing(choice.keep)}"}
    for name, count in unused.most_common():
        yield {"unused": f"'{name or 'no class'}', in {count:,} files"}
    for name in named:
        if name.casefold() not in classes and slides["file"].any():
            yield {"unknown": f"'{name}'. The files have {listing(classes.values(), 20) or 'none'}"}
