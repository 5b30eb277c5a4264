"""The `version` step: copies of the tables, a list of the slide files, and their checksums."""

import json
import shutil
from pathlib import Path

import pandas as pd

from slidegate.backends import s3
from slidegate.cohorts.assembly import select_slides
from slidegate.cohorts.manifest import MANIFEST_COLUMNS
from slidegate.cohorts.tables import require_table, save_csv
from slidegate.errors import InputError, NotCachedError, SlidegateError
from slidegate.runtime.files import file_digest, key_of, remove, write_text
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.data.outlines import copy_outlines
from slidegate.steps.data.sources import open_source
from slidegate.steps.data.split import adopt_first_split
from slidegate.study.cohort import Table, is_s3


def version_data(context: Context) -> None:
    """Copy the tables into the study, and pin every slide that it uses."""
    study, workspace = context.study, context.workspace
    adopt_first_split(context)
    write_text(workspace.params, study.model_dump_json(indent=1))
    settings = {"labels": keys.audit_settings(study), "split": keys.split_settings(study)}
    stage_keys = {stage: key_of(inputs) for stage, inputs in settings.items()}
    write_text(workspace.stage_keys, json.dumps(stage_keys))
    remove(workspace.tables)
    for name, cohort in study.cohorts.items():
        for part, table in cohort.tables.items():
            _copy_table(table, context, workspace.table_copy(name, part, table))
    for key, table in study.other_tables.items():
        _copy_table(table, context, workspace.other_table(key, table))
    sources = {name: open_source(name, context) for name in study.cohorts}
    listed = [(name, path) for name, source in sources.items() for path in source.slides()]
    for name, path in listed:
        if (shown := path.encode(errors="replace").decode()) != path:
            raise InputError(f"Cohort '{name}': the name of {shown} is not UTF-8. Rename the file.")
    files = pd.DataFrame(listed, columns=["cohort", "path"], dtype=str)
    save_csv(files, workspace.listing)

    # Only the slides that the study uses are read: the folder may hold many more.
    slides = select_slides(study, workspace, files)
    rows = []
    for name, found in slides[slides["path"] != ""].groupby("cohort"):
        pins = sources[name].pin(list(found["path"]))
        for slide_id, path in zip(found["slide_id"], found["path"], strict=True):
            rows += [
                (name, slide_id, path, f.file, f.size, f.checksum, f.version_id) for f in pins[path]
            ]
    save_csv(pd.DataFrame(sorted(set(rows)), columns=MANIFEST_COLUMNS), workspace.manifest)
    copy_outlines(slides[slides["path"] != ""], files, context)


def _copy_table(table: Table, context: Context, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    if is_s3(table.path):
        s3.fetch_object(table.path, copy)
    else:
        path = context.workspace.locate(table.path)
        if table.url and not path.exists():
            if context.is_preview:
                raise NotCachedError(f"{table.path} has yet to be downloaded")
            _download(table, path)
        require_table(path)
        shutil.copyfile(path, copy)
    # The copy is what the study reads, whatever becomes of the original.
    if table.sha256 and (found := file_digest(copy)) != table.sha256:
        copy.unlink()
        raise InputError(_changed_table(table, found))


def _changed_table(table: Table, found: str) -> str:
    downloads = table.url and not is_s3(table.path)
    undo = "move it away, and it will be downloaded again" if downloads else "put the original back"
    return (
        f"{table.path} is not the table that the study expects: it differs from its `sha256`. If "
        f"you changed it on purpose, write `sha256: {found}` for it in study.yaml"
        f"{' and delete its `url`' if table.url else ''}. If not, {undo}."
    )


def _download(table: Table, path: Path) -> None:
    import pooch

    try:
        pooch.retrieve(table.url, f"sha256:{table.sha256}", path.name, path.parent)
    except OSError as error:
        raise SlidegateError(
            f"{table.url} could not be downloaded. Put a copy at {path}."
        ) from error
    except ValueError as error:
        raise SlidegateError(
            f"{table.url} does not have the checksum that the study gives."
        ) from error
