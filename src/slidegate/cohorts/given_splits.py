"""A split that the user gives: in a table, in CLAM's files, or in a column of the cohorts."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from slidegate.cohorts.ids import USUAL_HEADERS, without_added_decimals
from slidegate.cohorts.lookup import rows_for, slides_named
from slidegate.cohorts.splits import as_table, deal, parts_in, units_of
from slidegate.cohorts.tables import find_column, header_key, read_table
from slidegate.cohorts.values import known, value_key
from slidegate.errors import InputError, listing
from slidegate.study.schema import Study, stratum_column

_SPELLINGS = {
    "train": ["train", "training"],
    "validation": ["validation", "val", "valid", "tune", "tuning", "dev"],
    "test": ["test", "testing", "holdout"],
}
_PARTS = {word: part for part, words in _SPELLINGS.items() for word in words}
_PART_HEADERS, _FOLD_HEADERS = ["part", "split", "set", "partition"], ["fold", "test fold"]
_MOST_FOLDS = 50

Fold: TypeAlias = pd.DataFrame
"""`patient_id` and `part`, for each time that a patient or one of their slides is listed."""


def given_split(
    slides: pd.DataFrame, files: Sequence[Path], study: Study, earlier: pd.DataFrame | None
) -> pd.DataFrame:
    """Return the split as `split_patients` does. A fold without validation patients is dealt some.

    `slides` are the internal ones, and `files` the copies of the tables under `split.table`.
    """
    split, tasks = study.split, list(study.labels.learnt)
    if split.column:
        origin = f"The column '{split.column}'"
        listed = slides.assign(value=slides[stratum_column(split.column)])
        may_be_folds = bool(re.search("fold|cv", split.column, re.IGNORECASE))
        folds = _by_one_column(listed[listed["value"] != ""], origin, may_be_folds)
    else:
        origin = listing(path.name for path in files)
        folds = [
            fold
            for path, table in zip(files, split.table, strict=True)
            for fold in _in_table(path, table.sheet, slides, study)
        ]
    if len(folds) > _MOST_FOLDS:
        raise InputError(f"{origin} gives {len(folds)} folds, and the limit is {_MOST_FOLDS}.")
    units, counts = units_of(slides, tasks, split)
    tables = []
    for number, fold in enumerate(folds or [pd.DataFrame(columns=["patient_id", "part"])]):
        where = origin + f", fold {number}," * (len(folds) > 1)
        fold = fold[fold["patient_id"].isin(units.index)]
        members = _listed(units, fold, where, stop=split.unlisted == "stop")
        parts = _one_part_each(fold.assign(unit=fold["patient_id"].map(units)), where, split.by)
        if "train" not in set(parts):
            raise InputError(f"{where} has no training patient.")
        if "validation" not in set(parts):
            training = counts.loc[parts.index[parts == "train"]]
            share = min(split.validation * len(parts) / len(training), 0.5)
            shares = {"train": 1 - share, "validation": share}
            parts.update(
                deal(training, shares, split.seed + number, placed=parts_in(earlier, number))
            )
        tables.append(as_table(members, [parts]).assign(fold=number))
    table = pd.concat(tables, ignore_index=True)
    tested = table.loc[table["part"] == "test", "patient_id"]
    if len(again := tested[tested.duplicated()].unique()):
        raise InputError(
            f"{origin}: {listing(again)} are tested in several folds, so the pooled results would "
            "count them twice. Give folds whose test patients differ, or run one fold at a time."
        )
    return table


def _in_table(path: Path, sheet: str | None, slides: pd.DataFrame, study: Study) -> list[Fold]:
    ids = [*USUAL_HEADERS["patient_id"], *USUAL_HEADERS["slide_id"]]
    if path.suffix.lower() == ".json":
        raise InputError(f"{path.name}: save the split as a table of ids, with `part` and `fold`.")
    cells = read_table(path, expect=[*ids, "train", "val", "test"], sheet=sheet)
    part, fold = (find_column(cells, headers) for headers in (_PART_HEADERS, _FOLD_HEADERS))
    wide = _in_order(pd.Series([h for h in cells if re.fullmatch(r"fold\d+", header_key(h))]))
    if not (part or fold or wide):
        return [_as_clam_lists(cells, slides, study)]
    if not find_column(cells, ids):
        raise InputError(f"{path.name} needs a column `patient_id` or `slide_id`.")
    pairs = rows_for(cells, slides, study)
    if pairs.empty:
        raise _no_match(cells[find_column(cells, ids)], slides, path.name)
    if not (part or fold):  # A column of parts for each fold, as in Patho-Bench.
        return [pairs.assign(part=_parts(pairs["row"].map(cells[h]), path.name)) for h in wide]
    if not (part and fold):
        values = known(cells[part or fold])
        listed = pairs.assign(value=pairs["row"].map(values))
        return _by_one_column(listed[listed["value"] != ""], path.name, bool(fold))
    pairs = pairs.assign(part=pairs["row"].map(cells[part]), fold=pairs["row"].map(cells[fold]))
    if (known(pairs["fold"]) == "").any() or (
        pairs["fold"].nunique() > 1 and pairs["slide_id"].is_unique
    ):
        raise InputError(
            f"{path.name} has both '{part}' and '{fold}', so it must give every patient's part in "
            f"every fold. For one held-out test set, delete '{fold}'. For folds, delete '{part}'."
        )
    pairs["part"] = _parts(pairs["part"], path.name)
    return [pairs[pairs["fold"] == name] for name in _in_order(pairs["fold"])]


def _as_clam_lists(cells: pd.DataFrame, slides: pd.DataFrame, study: Study) -> Fold:
    """Each part is a column: of ids or, as in splits_0_bool.csv, of True beside the first one."""
    file, lists = cells.attrs["file"], []
    for header in cells:
        if part := _PARTS.get(header_key(header)):
            ids, words = without_added_decimals(cells[header]), cells[header].str.lower()
            if words.isin(["true", "false", "1", "0"]).all():
                ids = cells.iloc[:, 0][words.isin(["true", "1"])]
            lists.append(pd.DataFrame({"id": ids, "part": part}))
    if not lists:
        raise InputError(f"{file} needs a column `part` or `fold`, or CLAM's train, val and test.")
    listed = pd.concat(lists, ignore_index=True)
    pairs = slides_named(listed["id"], slides, study, ["slide_id", "patient_id"], file)
    if pairs.empty:
        raise _no_match(listed["id"], slides, file)
    return pairs.assign(part=pairs["row"].map(listed["part"]))


def _no_match(ids: pd.Series, slides: pd.DataFrame, file: str) -> InputError:
    return InputError(
        f"{file} names none of the internal patients or slides. It has {listing(ids, 3)}, and the "
        f"study has {listing(slides['patient_id'].unique(), 3)}."
    )


def _by_one_column(listed: pd.DataFrame, origin: str, may_be_folds: bool) -> list[Fold]:
    """Its `value` is a part, or the fold in which the patient is tested.

    Under another header, 0 and 1 may well stand for train and test.
    """
    values = without_added_decimals(listed["value"])
    if not (may_be_folds and values.str.fullmatch(r"(?i)(fold[ _-]?)?\d+").all()):
        return [listed.assign(part=_parts(values, origin))]
    names = _in_order(values)
    return [listed.assign(part=values.eq(n).map({True: "test", False: "train"})) for n in names]


def _parts(values: pd.Series, origin: str) -> pd.Series:
    parts = values.map(lambda value: _PARTS.get(value_key(value), ""))
    if len(strange := values[parts == ""].unique()):
        raise InputError(
            f"{origin} holds {listing(map(repr, strange))}. Write train, validation or test for "
            "every patient. Or, in a column named fold, write the fold (0 or more) that tests them."
        )
    return parts


def _in_order(folds: pd.Series) -> list[str]:
    return sorted(set(folds), key=lambda name: ([*map(int, re.findall(r"\d+", name))], name))


def _listed(units: pd.Series, fold: Fold, where: str, *, stop: bool) -> pd.Series:
    is_listed = units.index.isin(fold["patient_id"])
    if not is_listed.all() and (stop or not is_listed.any()):
        raise InputError(
            f"{where} lacks {(~is_listed).sum():,} of the {len(units):,} internal patients: "
            f"{listing(units.index[~is_listed])}. Add them, or set `split.unlisted: leave_out`."
        )
    return units[is_listed]


def _one_part_each(fold: Fold, where: str, kind: str) -> pd.Series:
    sides = fold.groupby("unit")["part"].unique()
    if len(torn := sides[sides.map(len) > 1]):
        cases = (f"{unit} ({' and '.join(sorted(parts))})" for unit, parts in torn.items())
        raise InputError(
            f"{where} puts a {kind} on two sides, which would flatter the model: {listing(cases)}."
        )
    return sides.map(lambda parts: parts[0])
