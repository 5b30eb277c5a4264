"""`clean`: frees what neither the study's settings nor any registered version needs."""

from pathlib import Path

from slidegate.backends.mlflow.location import follow_the_folder, has_store
from slidegate.backends.mlflow.store import Store, open_store
from slidegate.backends.mlflow.tracked import MODEL_KEY, Tracked
from slidegate.errors import InputError
from slidegate.features.store import OK
from slidegate.inference.card import Card
from slidegate.runtime.display import EVENTS_PREFIX
from slidegate.runtime.files import TEMPORARY_NAMES, remove
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.data.sources import slide_cache
from slidegate.steps.embed.classifier import tissue_job
from slidegate.steps.embed.feature_sets import distinct_sets, imported_set
from slidegate.steps.preview import Plan, hoped_for, plan_in, previewed
from slidegate.steps.release.frozen import fetched
from slidegate.steps.results import Sweep
from slidegate.steps.status import files_under
from slidegate.steps.sweep.ensembles import plan_sweep, trials_of
from slidegate.study.base import Section
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_KEY = "[0-9a-f]" * 16


class Freed(Section):
    paths: list[Path]
    bytes: int


class Cleaning(Section):
    dry_run: bool
    freed: dict[str, Freed]
    """By kind: trials, feature sets, unregistered models, and temporary files."""
    note: str = ""
    """Why only temporary files were freed, if that is so."""


def clean(
    study: Study, workspace: Workspace, *, dry_run: bool, in_use: Path | None = None
) -> Cleaning:
    """Delete what is not needed, or only list it. No other command may be writing meanwhile.

    `in_use` is a temporary file of the caller's own.
    """
    if not dry_run and study.mlflow is None:
        follow_the_folder(workspace.folder)
    spare: dict[str, list[Path]] = {"trials": [], "feature sets": []}
    models: dict[str, Path] = {}
    with previewed(study, workspace) as context:
        try:
            needed = _needed_by_settings(context)
            if has_store(study, context.workspace):
                with open_store(study, context.workspace) as store:
                    needed |= _needed_by_versions(context.tracked(), store, context)
                    models = _unregistered_models(context.tracked(), store, context)
            elif any(workspace.trials.glob(_KEY)):
                raise InputError("MLflow's database is missing.")
        except InputError as doubt:
            note = f"It is not clear which trials, bags and models are needed, so all stay. {doubt}"
        else:
            note = ""
            patterns = {workspace.trials: [_KEY, f"tissue-{_KEY}"], workspace.features: [_KEY]}
            for kind, (parent, names) in zip(spare, patterns.items(), strict=True):
                folders = [folder for name in names for folder in _own_folders(parent, name)]
                spare[kind] = [folder for folder in folders if folder.name not in needed]
    spare["unregistered models"] = list(models.values())
    spare["temporary files"] = [path for path in _temporary_files(workspace) if path != in_use]
    cache = slide_cache(workspace.state, study.compute)
    listed = spare | {"slides copied from S3": _own_folders(cache.folder, f"{_KEY}-*")}
    freed = {kind: Freed(paths=paths, bytes=_bytes_freed(paths)) for kind, paths in listed.items()}
    if not dry_run:
        if models:
            with open_store(study, workspace) as store:
                for uri in models:
                    store.delete_model(uri)
        for paths in spare.values():
            for path in paths:
                remove(path)
        if listed["slides copied from S3"]:
            cache.empty()
    return Cleaning(dry_run=dry_run, freed=freed, note=note)


def _needed_by_settings(context: Context) -> set[str]:
    """The names of the folders that a run would use."""
    plan = plan_in(context)
    if plan.error:
        raise InputError(plan.error)
    if plan.unread_files or not _knows_its_bags(plan, context):
        raise InputError("Run `slidegate embed` first.")
    needed = {features.key for features in distinct_sets(context)}
    needed |= {trial.key for trial in trials_of(plan_sweep(context))}
    if context.study.tissue and not context.study.tissue.model:
        needed.add(tissue_job(context)[0].folder.name)
    return needed


def _knows_its_bags(plan: Plan, context: Context) -> bool:
    """A slide that has yet to be embedded could fail, which would make other trials current."""
    if not all(state.certain for state in plan.steps if state.step != "promote"):
        return False
    expected = (hoped_for(features, context).values() for features in distinct_sets(context))
    return all(entry.status != OK for entries in expected for entry in entries)


def _needed_by_versions(tracked: Tracked, store: Store, context: Context) -> set[str]:
    """The bags on which each version would meet a candidate, and the trials that it is made of."""
    study, workspace, needed = context.study, context.workspace, set()
    for version in tracked.versions:
        with fetched(store.registry.uri(version.number), workspace) as folder:
            card = Card.read(folder)
        if card.extraction:
            needed.add(keys.feature_set(card.extraction))
        elif study.imports_features:
            needed.add(imported_set(study, workspace, card.imported_limit).key)
    registered = store.registered_anywhere()
    for run in store.sweeps_of_all_studies():  # The study may have had another name.
        if run.tags.get("model_uri") in registered:
            needed.update(run.tags.get("trials", "").split(), run.tags.get("features", "").split())
    return needed


def _unregistered_models(tracked: Tracked, store: Store, context: Context) -> dict[str, Path]:
    """Only in the study's own store. Elsewhere, a model may be a colleague's latest candidate."""
    if context.study.mlflow is not None:
        return {}
    latest = Sweep.read_if_whole(context.workspace)
    current = [e.model_key for e in plan_sweep(context).values() if e.finished]
    kept = {
        *current,
        latest and latest.model_key,
        *map(tracked.model_of, tracked.versions),
    }
    runs = [run for run in tracked.sweeps if "model_uri" in run.tags]
    uris = {run.tags["model_uri"] for run in runs if run.tags[MODEL_KEY] not in kept}
    folders = {uri: store.local_folder(uri) for uri in sorted(uris - store.registered_anywhere())}
    return {uri: folder for uri, folder in folders.items() if folder and folder.exists()}


def _temporary_files(workspace: Workspace) -> list[Path]:
    """What killed commands left behind, and scores that take seconds to make again."""
    places = [workspace.data, workspace.trials, workspace.reports, workspace.state]
    found = [path for p in places if not p.is_symlink() for path in p.rglob(TEMPORARY_NAMES)]
    found += [*workspace.state.glob("tmp????????"), *workspace.frozen_scores.glob(_KEY)]
    found += [
        *workspace.state.glob(f"{EVENTS_PREFIX}*"),
        *workspace.folder.glob(f"{EVENTS_PREFIX}*"),
    ]
    return sorted(found)


def _own_folders(parent: Path, pattern: str) -> list[Path]:
    """Behind a link, they may be shared with other studies."""
    return [] if parent.is_symlink() else sorted(filter(Path.is_dir, parent.glob(pattern)))


def _bytes_freed(paths: list[Path]) -> int:
    return sum(stat.st_size for stat, links in files_under(paths) if links == stat.st_nlink)
