"""What goes into the key of every stored result: all that changes the result, and nothing else.

A result is made again when its key changes. Some keys are given as named parts, so that `status`
can say which part has changed. `demands` compares these keys with what is stored.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from slidegate.evaluation.predictions import truth_column
from slidegate.features import bags
from slidegate.features.imports import IMPORT_VERSION, Provenance
from slidegate.features.recipes import PinnedEncoder
from slidegate.features.store import Extraction
from slidegate.models.catalogue import SHARED_SOURCES, entry_of
from slidegate.runtime.files import code_version, file_digest, files_in, key_of
from slidegate.slides.formats import READER_VERSION
from slidegate.steps.receipts import Inputs
from slidegate.study.learning import Model, keys_ignored_by
from slidegate.study.schema import Study, stratum_column
from slidegate.study.scheme import Scheme
from slidegate.study.user_code import Code
from slidegate.study.variants import Variant
from slidegate.study.workspace import Workspace

_LOOP = [
    *(f"training/{name}.py" for name in ("calibrating", "examples", "loop", "objective")),
    *(f"training/{name}.py" for name in ("process_group", "replay", "running", "scoring")),
    "evaluation/metrics.py",  # Validation chooses the epoch.
]
_FROZEN_CODE = ("models", "inference", "training/scoring.py")
_LEAK_CHECKS = ("features/copies.py", "cohorts/patches.py", "cohorts/ids.py")
# The other keys of a task only say how tables spell it.
_LEARNT_OF_A_TASK = {"classes", "role", "rules", "weight", "blocks"}
PATCH_COLUMNS = ["checksum", "class", "mpp", "part"]


def audit_settings(study: Study) -> Inputs:
    return {
        "the label scheme": key_of(study.labels.model_dump_json()),
        "the cohorts": key_of(study.model_dump_json(include={"name", "cohorts"})),
        "the rules": key_of([rule.model_dump() for rule in study.gate]),
        "the strata": key_of(study.table_columns),
        "the encoder that is expected": key_of(
            study.imports_features and study.model_dump(include={"tiles", "encoder"})
        ),
        "the code": code_version(
            *("cohorts", "steps/data/validate.py", "backends/expectations.py"),
            *("study/rules.py", "study/scheme.py", "steps/data/audit_imports.py"),
            *("features/imports.py", "features/feature_files.py", "slides/outline_files.py"),
            *(f"evaluation/{name}.py" for name in ("bounds", "gate", "requirements")),
        ),
    }


def pinned(study: Study, workspace: Workspace) -> Inputs:
    """The copies of the tables, and the checksums of the slides."""
    tables = {
        f"the table of {name}": _files(*files_in(workspace.tables / name)) for name in study.cohorts
    }
    return tables | {
        "the slide files": _files(workspace.listing, workspace.manifest),
        "the outlines": _files(workspace.outline_list),
        "the other tools' predictions": _other_tables("predictions.", study, workspace),
    }


def audit(study: Study, workspace: Workspace) -> Inputs:
    """The labels and their audit."""
    return {**pinned(study, workspace), **audit_settings(study)}


def split_settings(study: Study) -> Inputs:
    return {
        "the split settings": key_of(study.split.model_dump()),
        "the tasks": key_of(list(study.labels.learnt)),
        "the cohorts": key_of({name: cohort.role for name, cohort in study.cohorts.items()}),
        "the code": code_version(
            *(f"cohorts/{name}.py" for name in ("given_splits", "labels", "lookup", "splits")),
            "steps/data/split.py",
        ),
    }


def splits(study: Study, workspace: Workspace) -> Inputs:
    return {
        "the labels": _files(workspace.labels, workspace.attributes, workspace.audit),
        "the slide files": _files(workspace.manifest),
        "the given split": _other_tables("split.", study, workspace),
        **split_settings(study),
    }


def patches(table: pd.DataFrame) -> str:
    """The data version of a tissue classifier."""
    return _rows(table, PATCH_COLUMNS)


def tissue_classifier(study: Study, table: pd.DataFrame, backbone: PinnedEncoder) -> Inputs:
    assert study.tissue is not None
    return {
        "the patches": patches(table),
        "the backbone": key_of(backbone.model_dump()),
        "its training settings": key_of(study.tissue.training.model_dump()),
        "the tiles' scale": key_of(study.tiles.size, study.tiles.mpp[0], study.tiles.tolerance),
        "its code": code_version("training/tissue", "models/tissue.py"),
    }


def feature_set(extraction: Extraction) -> str:
    """All that decides a bag, apart from its slide. It names the bag's folder."""
    tissue = extraction.tissue
    sorting = tissue and (tissue.classifier.network.weights_sha256, tissue.tumour)
    tiles = extraction.tiles.model_dump()
    return key_of(bags.FORMAT_VERSION, READER_VERSION, tiles, extraction.encoder_key, sorting)


def imported_set(declared: Provenance, limit: int | None) -> str:
    return key_of(bags.FORMAT_VERSION, IMPORT_VERSION, declared.model_dump(), limit)


def slide(checksum: str, mpp: float | None, companions: Iterable[str]) -> str:
    """The slide's part in its bag: its bytes, its stated pixel size, and its context or outline."""
    return key_of(checksum, mpp, *companions)


def feature_index(
    study: Study, labels: pd.DataFrame, slides: Mapping[str, str], sets: Iterable[tuple[str, int]]
) -> Inputs:
    """`slides` has each slide's key, and `sets` each feature set's key and number of views."""
    checked = study.model_dump(include={"tiles", "encoder"}) if study.imports_features else None
    return {
        "the slides": key_of(_rows(labels, ["cohort", "slide_id"]), slides),
        "the tiles or the encoder": key_of(list(sets), checked),
        "the cohorts": key_of(
            {n: c.model_dump(include={"role", "features"}) for n, c in study.cohorts.items()}
        ),
        "the share that may fail": key_of(study.evaluation.max_failed_share),
        "the code": code_version("steps/embed"),
    }


def trial(
    variant: Variant,
    scheme: Scheme,
    slides: pd.DataFrame,
    feature_set: str,
    code: Code | None = None,
) -> Inputs:
    """`slides` has one fold's internal slides, with their `part`. `code` is a user's model's."""
    used, model = slides[slides["part"] != "test"], variant.model
    truths = [truth_column(task) for task in scheme.learnt]
    sources = [f"models/{name}" for name in (*entry_of(model.name).sources, *SHARED_SOURCES)]
    return {
        "settings": key_of(_used_settings(model), variant.training.model_dump(), _learnt(scheme)),
        "patients or labels": _rows(used, ["part", "patient_id", "slide_id", *truths]),
        "bags": key_of(
            _bags(model, used), model.reads_slides and (feature_set, variant.encoder.views)
        ),
        "code": key_of(code_version(*sources, *_LOOP), code and code.key),
    }


def scores(model: Model, slides: pd.DataFrame) -> Inputs:
    """A trial's scores lie in its folder, and go when it is trained again."""
    return {"bags": _bags(model, slides)}


def frozen_scores(model_files: Sequence[str], feature_set: str, slides: pd.DataFrame) -> Inputs:
    """The scores of a packaged model, given by its files' checksums. It runs on today's code."""
    code = code_version(*_FROZEN_CODE)
    return {"model": key_of(model_files, code), "bags": key_of(feature_set, _bags(None, slides))}


def copies(feature_set: str, internal: pd.DataFrame, external: pd.DataFrame) -> Inputs:
    """Which of the external slides are copies of internal ones, or of each other."""
    slides = key_of(feature_set, _bags(None, internal), _bags(None, external))
    return {
        "bags": key_of(slides, _rows(external, ["cohort", "patient_id"])),
        "code": code_version("features/copies.py", "steps/release/leaks.py"),
    }


def model(
    variant: Variant, scheme: Scheme, weights: Sequence[str], feature_set: str, carried: object = ()
) -> str:
    """`weights` has the checksum of each trial's file, with its calibration and thresholds.

    `carried` is what else it takes along: a user's code, and its use of outlines.
    """
    settings = _used_settings(variant.model)
    return key_of(list(weights), settings, _learnt(scheme), feature_set, carried)


def sweep(trials: Iterable[tuple[str, str]], workspace: Workspace) -> str:
    """An MLflow run stands for these trials, by name and key, on one version of the data."""
    return key_of(list(trials), labelled_data(workspace))


def labelled_data(workspace: Workspace) -> str:
    """The data version, with the slides' attributes."""
    return key_of(workspace.data_version(), _files(workspace.attributes))


def comparison(study: Study, workspace: Workspace, sweep: object) -> Inputs:
    """`sweep` says which run it is, and which models it holds."""
    return {
        "the sweep": key_of(sweep),
        "the bags": _files(workspace.feature_index),
        "the labels": _files(workspace.labels, workspace.attributes),
        "the audit": _files(workspace.audit),
        "the strata": key_of(study.strata),
        "the other tools' predictions": _other_tables("predictions.", study, workspace),
        "the code": code_version("evaluation", "reports", "steps/sweep"),
    }


def conditions(study: Study, workspace: Workspace) -> dict[str, str]:
    """What a verdict was reached under, as MLflow tags. A pass lapses when one of these changes."""
    return {
        "data_version": workspace.data_version(),
        "rules": rules(study),
        "slide_attributes": file_digest(workspace.attributes)[:16],
    }


def rules(study: Study) -> str:
    return key_of([rule.model_dump() for rule in study.gate], study.evaluation.max_failed_share)


def verdict(
    study: Study,
    workspace: Workspace,
    *,
    sweep: object,
    rival: object,
    attempts: Sequence[str],
) -> Inputs:
    """`rival` says which version the candidate has to match, and `attempts` are other models'."""
    return {
        **comparison(study, workspace, sweep),
        "the rules": rules(study),
        "the champion": key_of(rival, rival and code_version(*_FROZEN_CODE)),
        "the earlier attempts": key_of(attempts),
        "the code": code_version(
            "evaluation", "reports", "steps/sweep", "steps/release", *_LEAK_CHECKS
        ),
    }


def _used_settings(model: Model) -> dict[str, object]:
    return model.model_dump(exclude=keys_ignored_by(model.name, model.fusion))


def _learnt(scheme: Scheme) -> object:
    # As a list: a key ignores the order of a mapping, but heads are stored in the tasks' order.
    tasks = [(n, task.model_dump(include=_LEARNT_OF_A_TASK)) for n, task in scheme.tasks.items()]
    return tasks, scheme.skip, scheme.agreeing


def _bags(model: Model | None, slides: pd.DataFrame) -> str:
    """A model that predicts from a table's column has that column's value in place of a bag."""
    column = stratum_column(model.column) if model and model.column else "input_key"
    return _rows(slides, ["slide_id", column])


def _rows(table: pd.DataFrame, columns: list[str]) -> str:
    return key_of([table[column].tolist() for column in columns])


def _other_tables(start: str, study: Study, workspace: Workspace) -> str:
    tables = {key: table for key, table in study.other_tables.items() if key.startswith(start)}
    return key_of({k: (t.sheet, _files(workspace.other_table(k, t))) for k, t in tables.items()})


def _files(*paths: Path) -> str:
    return key_of([path.exists() and file_digest(path) for path in paths])
