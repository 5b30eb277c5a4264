"""What a study remembers of its splits, so that nobody changes sides when the data does."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from slidegate.cohorts.tables import load_csv, save_csv
from slidegate.errors import InputError
from slidegate.runtime.files import file_digest, key_of, write_text
from slidegate.steps.context import Context
from slidegate.study.workspace import Workspace

_COLUMNS = ["fold", "unit", "part"]


def remembered(context: Context) -> pd.DataFrame | None:
    """Return every unit that was ever split under the present settings, with its parts."""
    if not (path := _path(context)).exists():
        return None
    with suppress(ValueError, KeyError):
        table = load_csv(path)[_COLUMNS].astype({"fold": int})
        if table["part"].isin(["train", "validation", "test"]).all():
            return table
    raise InputError(f"{path} is damaged. Put back a copy, or delete it to split anew.")


def remember(splits: pd.DataFrame, context: Context) -> None:
    """Units that have left stay on record, and get their old parts if they come back."""
    if not context.is_preview:
        table = pd.concat([splits[_COLUMNS], remembered(context)]).drop_duplicates(["fold", "unit"])
        save_csv(table.sort_values(["fold", "unit"]), _path(context))


def vouch_for(text: str, context: Context) -> None:
    """Note what is about to become data/splits.csv."""
    if not context.is_preview:
        write_text(_written(context.workspace, text), "")


def refuse_edited_splits(context: Context) -> None:
    """The step would replace the file, and with it what a person meant the split to be."""
    workspace = context.workspace.real
    if not (path := context.workspace.splits).exists() or not path.stat().st_size:
        return
    md5, restored = file_digest(path, "md5"), workspace.restored / path.name
    is_ours = (
        _written(workspace, path.read_text(encoding="utf-8", errors="replace")).exists()
        or (workspace.dvc_cache / "files" / "md5" / md5[:2] / md5[2:]).exists()
        or (restored.exists() and file_digest(restored, "md5") == md5)
    )
    if not is_ours:
        raise InputError(
            f"{workspace.splits} has been changed since Slidegate wrote it. To use it, move it out "
            "of data/ and set `split: {table: FILE}`. To discard the changes, delete it."
        )


def _path(context: Context) -> Path:
    settings = context.study.split.model_dump(exclude={"table", "unlisted"})
    name = key_of(settings, context.study.split.is_given)
    return context.workspace.real.split_memory / f"{name}.csv"


def _written(workspace: Workspace, text: str) -> Path:
    return workspace.state / "splits" / key_of(text)
