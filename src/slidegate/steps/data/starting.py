"""`init --table --slides`: writes a short study for a researcher's own table and files."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from slidegate.cohorts.ids import patient_ids, read_with_ids, standard_column
from slidegate.cohorts.likely_labels import LikelyLabel, as_label, likely_labels
from slidegate.cohorts.values import known, require_column, value_key, value_keys
from slidegate.errors import InputError, listing
from slidegate.features.imports import Provenance, provenance_of
from slidegate.runtime.files import atomic
from slidegate.slides.formats import PICTURE_SUFFIXES, find_feature_files, find_slides, slide_suffix
from slidegate.slides.opening import open_slide
from slidegate.slides.problems import SlideProblem
from slidegate.steps.results import NewStudy
from slidegate.study.ignoring import keep_out_of_git
from slidegate.study.loading import load_study
from slidegate.study.setup import require_new, write_stages
from slidegate.study.workspace import Workspace

_FILES_TRIED = 5
_USUAL_MPP = 0.5


@dataclass(frozen=True, kw_only=True)
class Start:
    """What the user has said on the command line."""

    table: Path
    slides: Path
    labels: list[str]
    hold_out: list[str]
    """Each as COLUMN=VALUE."""
    headers: dict[str, list[str]]
    """Of the patient and slide columns, where they are unusual."""
    features: Provenance


def start_study(workspace: Workspace, start: Start) -> NewStudy:
    require_new(workspace)
    if not start.slides.is_dir():
        raise InputError(f"There is no folder {start.slides}.")
    cells, patients = _table(start)
    source, settings = _source(start)
    where = _held_out(cells, start.hold_out)
    chosen, others = _labels(cells.drop(columns=list(where)), patients, start.labels)
    cohort = [f"table: {_text(start.table.absolute())}", source]
    cohort += [f"columns: {_text(start.headers)}"] * bool(start.headers)
    name = "-".join(re.findall(r"[A-Za-z0-9]+", workspace.folder.name))[:64] or "study"
    lines = [
        f"name: {name}",
        "labels:",
        "  tasks: # What the model predicts. Of two classes, the second is the positive one.",
        *(f"    {_task(label)}" for label in chosen),
        *["    # These columns could be predicted too. To add one, remove its #."] * bool(others),
        *(f"    # {_task(label)}" for label in others),
        *_cohorts(cohort, where),
        *settings,
        *_gate(chosen, bool(where)),
    ]
    write_stages(workspace)
    with atomic(workspace.study_file) as draft:  # A study that does not load is not left behind.
        draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
        keep_out_of_git(load_study(draft), workspace)
    notes = [_in_words(label) for label in chosen]
    if others:
        notes.append(f"Other likely labels: {listing((label.column for label in others), 10)}.")
    if not where:
        notes.append("No model is promoted until the study has an external cohort: see its `gate`.")
    return NewStudy(study=workspace.study_file, notes=notes, fetches=False)


def _table(start: Start) -> tuple[pd.DataFrame, pd.Series]:
    try:
        cells = read_with_ids(start.table, None, start.headers)
        standard_column(cells, "slide_id", start.headers)
        return cells, patient_ids(cells, start.headers)
    except InputError as error:
        if "`columns" not in str(error):
            raise
        cause = re.split(r" (?:Rename the column|Name it with)", str(error))[0]
        raise InputError(
            f"{cause} Name the columns with --patient-column and --slide-column. If each slide is "
            "another patient's, give its column for both."
        ) from None


def _labels(
    cells: pd.DataFrame, patients: pd.Series, asked: list[str]
) -> tuple[list[LikelyLabel], list[LikelyLabel]]:
    """Return the labels to predict, and the other likely ones."""
    likely, chosen = likely_labels(cells, patients), []
    needs = "2 to 10 values, one for each patient, and 3 patients in each of two of them"
    for header in dict.fromkeys(require_column(cells, [name]) for name in asked):
        if (label := as_label(cells, header, patients)) is None:
            raise InputError(f"The column '{header}' cannot be a label, which needs {needs}.")
        chosen.append(label)
    if not (chosen := chosen or likely[:1]):
        raise InputError(f"No column of {cells.attrs['file']} looks like a label, with {needs}.")
    return chosen, [label for label in likely if label.task not in {c.task for c in chosen}]


def _source(start: Start) -> tuple[str, list[str]]:
    """Return the cohort's line for its files, and the settings that suit them."""
    folder, stated = start.slides.absolute(), start.features
    slides, files = find_slides(folder), find_feature_files(folder)
    # Beside another tool's features, pictures are its thumbnails.
    if slides and not (files and all(slide_suffix(s) in PICTURE_SUFFIXES for s in slides)):
        if stated.tile_um:
            raise InputError(f"--tile-um describes feature files, and {folder} holds slides.")
        return f"slides: {_text(folder)}", [
            f"tiles: {{mpp: {_tile_mpp(slides):g}}} # Micrometres per pixel. 0.5 is about 20×.",
            f"encoder: {_text(stated.encoder or 'resnet50')}",
            "model: {name: abmil}",
        ]
    found = stated.filled_from(_provenance(files, folder))
    if not found.is_complete:
        options = "--encoder NAME" + " and --tile-um MICROMETRES" * (not found.is_of_slides)
        raise InputError(f"The files in {folder} do not say how they were made. Give {options}.")
    keys = {"path": str(folder)} | stated.model_dump(
        include={"encoder", "tile_um"}, exclude_none=True
    )
    return f"features: {_text(keys)}", [
        f"model: {{name: {'logistic' if found.is_of_slides else 'abmil'}}}"
    ]


def _provenance(files: list[Path], folder: Path) -> Provenance:
    problem = "It holds no slides and no feature files."
    for path in files[:_FILES_TRIED]:
        try:
            return provenance_of(path)
        except SlideProblem as error:
            problem = error.message
    raise InputError(f"{folder} cannot be used. {problem}")


def _tile_mpp(slides: list[Path]) -> float:
    """The usual scale, or a coarser one if the scans are coarser than that."""
    coarsest = _USUAL_MPP
    for path in slides[:: -(-len(slides) // _FILES_TRIED)]:
        with suppress(SlideProblem), open_slide(path, None) as slide:
            coarsest = max(coarsest, slide.mpp / 1.1)
    return float(_USUAL_MPP * 2 ** math.ceil(math.log2(coarsest / _USUAL_MPP)))


def _held_out(cells: pd.DataFrame, conditions: list[str]) -> dict[str, list[str]]:
    where: dict[str, list[str]] = {}
    for condition in conditions:
        name, equals, value = condition.partition("=")
        if not equals:
            raise InputError(f"--hold-out {condition}: write it as COLUMN=VALUE, as in hospital=B.")
        column = require_column(cells, [name])
        if value_key(value) not in set(value_keys(cells[column])):
            values = listing(sorted(set(known(cells[column])) - {""}), 10)
            raise InputError(f"--hold-out: no row has '{value}' under {column}. It has {values}.")
        where.setdefault(column, []).append(value.strip())
    if len(where) > 1:
        raise InputError("--hold-out takes several values, but all of one column.")
    return where


def _cohorts(shared: list[str], where: dict[str, list[str]]) -> list[str]:
    lines = ["cohorts:", "  internal: # The model learns from these patients."]
    lines += [f"    {line}" for line in ("role: internal", *shared)]
    if where:
        lines += [
            f"    exclude: [{{where: {_text(where)}, reason: These are the external cohort.}}]"
        ]
        lines += ["  external: # These only test it."]
        lines += [f"    {line}" for line in ("role: external", *shared, f"keep: {_text(where)}")]
    return lines


def _gate(labels: list[LikelyLabel], has_external: bool) -> list[str]:
    lines = ["gate: # What a model must show on the external patients before it is promoted."]
    lines += [
        f"  - {{cohort: external, task: {x.task}, metric: auroc, at_least: 0.70}}" for x in labels
    ]
    advice = "# Add a cohort named external, with `role: external`, from another hospital. Then:"
    return lines if has_external else [advice, *(f"# {line}" for line in lines)]


def _task(label: LikelyLabel) -> str:
    spelt = {n: text for n, text in label.classes.items() if value_key(n) != value_key(text)}
    values = f", values: {_text(spelt)}" * bool(spelt)
    keys = f"columns: {_text(label.column)}, classes: {_text(list(label.classes))}{values}"
    return f"{label.task}: {{{keys}}}"


def _in_words(label: LikelyLabel) -> str:
    counts = zip(label.classes.values(), label.patients, strict=True)
    text = f"It predicts '{label.column}': {', '.join(f'{value} ({n:,})' for value, n in counts)}."
    positive = f" '{list(label.classes.values())[-1]}' counts as positive: check that."
    return text + positive * (len(label.classes) == 2)


def _text(value: object) -> str:
    """JSON is YAML too, and keeps a user's text as text."""
    return json.dumps(value, default=str, ensure_ascii=False)
