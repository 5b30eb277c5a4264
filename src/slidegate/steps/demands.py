"""For each step: the key of its results, and which of them are lacking.

A step runs if, and only if, its demand is not met. `run`, `status`, `run --dry-run` and `clean`
all ask here. Nothing in this module writes to the study.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slidegate.backends.mlflow.location import has_store, own_model_folder
from slidegate.backends.mlflow.tracked import MODEL_KEY, UNFINISHED
from slidegate.backends.pyfunc import stored_at
from slidegate.cohorts.tables import load_csv
from slidegate.features.store import SETTINGS_FILE
from slidegate.runtime.files import files_in, key_of
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.data.split_memory import refuse_edited_splits
from slidegate.steps.embed.classifier import is_trained, settings_key, tissue_job
from slidegate.steps.embed.feature_sets import distinct_sets
from slidegate.steps.embed.index import unreadable_slides
from slidegate.steps.embed.slide_jobs import entries_of, slide_jobs
from slidegate.steps.receipts import NOT_MADE, Inputs
from slidegate.steps.release.results import GateResult
from slidegate.steps.release.standing import rival_of, verdict_tags
from slidegate.steps.results import Sweep
from slidegate.steps.sweep.ensembles import plan_sweep, trials_of
from slidegate.steps.sweep.model_files import model_faults
from slidegate.steps.sweep.scores import lacking_scores
from slidegate.steps.sweep.search import chosen


@dataclass(frozen=True)
class Demand:
    inputs: Inputs = field(default_factory=dict)
    """Compared with the step's receipt."""
    outputs: Sequence[Path] = ()
    """The files and folders that the step replaces, and that its receipt vouches for."""
    lacking: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of the "bags", "trials" or "scores" that have to be made."""
    reasons: Sequence[str] = ()
    """Any other cause to run the step."""


def version(context: Context) -> Demand:
    """Only the step itself can tell what has changed, so this is asked after it has run."""
    return Demand(keys.pinned(context.study, context.workspace), [context.workspace.manifest])


def validate(context: Context) -> Demand:
    workspace = context.workspace
    outputs = [workspace.labels, workspace.attributes, workspace.audit, workspace.reports / "audit"]
    return Demand(keys.audit(context.study, workspace), outputs)


def split(context: Context) -> Demand:
    refuse_edited_splits(context)
    return Demand(keys.splits(context.study, context.workspace), [context.workspace.splits])


def tissue(context: Context) -> Demand:
    study, workspace = context.study, context.workspace
    inputs, outputs = {"its settings": settings_key(study)}, [workspace.reports / "tissue"]
    assert study.tissue is not None
    inputs["the store"] = key_of(study.name, study.mlflow)
    if not (model := study.tissue.model):
        job, made_from = tissue_job(context)
        lacking = [] if is_trained(job, context) else ["tissue classifier"]
        gone = [] if lacking or has_store(study, workspace) else ["MLflow's store is gone"]
        return Demand(inputs | dict(made_from), outputs, {"trials": lacking}, gone)
    if ":/" not in model:
        files = files_in(workspace.locate(model))
        inputs["the classifier"] = key_of(list(map(context.checksums.of_file, files)))
    elif not re.fullmatch(r"models:/(m-\w+|.+/\d+)", model):  # An alias can move.
        from slidegate.backends.mlflow.store import open_store

        with open_store(study, workspace):
            inputs["the classifier"] = key_of(stored_at(model))
    return Demand(inputs, outputs)


def embed(context: Context) -> Demand:
    study, workspace = context.study, context.workspace
    sets, jobs = distinct_sets(context), slide_jobs(context)
    inputs = keys.feature_index(
        study,
        load_csv(workspace.labels),
        {job.slide_id: job.input_key for job in jobs},
        [(features.key, features.views) for features in sets],
    )
    lacking = []
    for features in sets:
        stored = entries_of(features, jobs, study)
        lacking += [job.slide_id for job in jobs if job.slide_id not in stored]
    outputs = [workspace.feature_index, workspace.reports / "slides"]
    outputs += [features.store.folder / SETTINGS_FILE for features in sets]
    # Another command, such as `evaluate`, may have read such a slide since.
    retry = not lacking and not unreadable_slides(workspace).empty
    return Demand(inputs, outputs, {"bags": lacking}, ["a slide was unreadable"] * retry)


def train(context: Context) -> Demand:
    workspace, ensembles = context.workspace, plan_sweep(context)
    trials = trials_of(ensembles)
    inputs = {
        f"the {part} of {name}": key
        for name, ensemble in ensembles.items()
        for part, key in ensemble.inputs.items()
    }
    inputs |= {
        "the list of trials": key_of([trial.name for trial in trials]),
        "the data version": keys.labelled_data(workspace),
        "the store": key_of(context.study.name, context.study.mlflow),
    }
    faults = {t.name: e.faults(t) for e in ensembles.values() for t in e.trials}
    lacking = {trial.key: trial.name for trial in reversed(trials) if faults[trial.name]}
    reasons = [f"{n}: {fault}" for n in faults for fault in faults[n] if fault != NOT_MADE]
    if not lacking and (sweep := Sweep.read_if_whole(workspace)):
        run = context.tracked().sweep(sweep.run_id)
        if run is None or run.deleted:
            reasons.append(f"MLflow does not have the sweep under the name '{context.study.name}'")
        folder = own_model_folder(context.study, workspace, sweep.model_uri)
        reasons += model_faults(folder, context.checksums.of_file)
        variants = chosen(context)
        if any(variants[n].model_key != key for n, key in sweep.models.items() if n in variants):
            reasons.append("its trials are not those of the last sweep")
    names = [trial.name for trial in trials if trial.name in lacking.values()]
    return Demand(inputs, [workspace.latest_sweep], {"trials": names}, reasons)


def compare(context: Context) -> Demand:
    study, workspace = context.study, context.workspace
    sweep = Sweep.read_if_whole(workspace)
    # In a preview, the trials that are lacking will have been trained by now.
    ensembles = [e for e in chosen(context).values() if context.is_preview or e.finished]
    scores = [job.name for job in lacking_scores(ensembles, study)]
    inputs = keys.comparison(study, workspace, sweep and sweep.identity)
    return Demand(inputs, [workspace.reports / "comparison"], {"scores": scores})


def gate(context: Context) -> Demand:
    study, workspace, tracked = context.study, context.workspace, context.tracked()
    sweep = Sweep.read(workspace)
    rival = rival_of(sweep.model_key, tracked, study)
    others = [run for run in tracked.sweeps if run.tags.get(MODEL_KEY) != sweep.model_key]
    inputs = keys.verdict(
        study,
        workspace,
        sweep=sweep.identity,
        rival=rival and (rival.number, tracked.model_of(rival)),
        attempts=sorted(name for run in others for name in run.attempts),
    )
    reasons = []
    if (result := GateResult.read_if_whole(workspace)) and result.key == key_of(inputs):
        tags, version = verdict_tags(result, context), tracked.version_of(sweep.model_key)
        if version or result.verdict.outcome == "pass":
            is_held = version and tags.items() <= version.tags.items()
            reasons = [] if is_held else ["the registry does not hold this verdict"]
    elif result and not result.key:
        reasons = ["the champion could not be scored last time"]
    return Demand(inputs, [workspace.reports / "gate"], reasons=reasons)


def promote(context: Context) -> Demand:
    tracked = context.tracked()
    if UNFINISHED in tracked.tags:
        return Demand(reasons=["the last promotion or rollback was interrupted"])
    result = GateResult.read(context.workspace).as_things_stand(tracked, context.study)
    is_due = result.promote_now and result.version != result.champion
    return Demand(reasons=[f"version {result.version} has passed"] * is_due)
