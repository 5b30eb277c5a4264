"""M3C2 beside logistic regression, in paired, repeated cross-validation on the internal cohorts.

    slidegate embed STUDY
    python -m benchmarks.cross_validation STUDY [--repeats N] [--members N] [--set KEY=VALUE]...

No external slide is read. The baseline is scikit-learn's, on standardised mean features of both
magnifications, with its penalty chosen for each task by inner cross-validation.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from slidegate.cohorts.splits import split_patients
from slidegate.features.bags import StoredBag
from slidegate.runtime.progress import SILENT
from slidegate.steps.context import open_context
from slidegate.steps.sweep.ensembles import plan_sweep
from slidegate.study.learning import Split
from slidegate.study.loading import load_study
from slidegate.study.workspace import Workspace
from slidegate.training.running import predict, train_trial
from slidegate.training.trials import Trial

FOLDS = 5


def parts(trial: Trial, repeat: int, fold: int, member: int) -> pd.DataFrame:
    """The slides of one outer fold. Each member stops on validation patients of its own."""
    tasks = list(trial.scheme.learnt)
    labels = trial.slides.rename(columns={f"true_{task}": task for task in tasks})
    outer = split_patients(labels, tasks, Split(folds=FOLDS, seed=100 + repeat))
    tested = outer.query("fold == @fold and part == 'test'")["patient_id"]
    rest = labels[~labels["patient_id"].isin(tested)]
    inner = split_patients(rest, tasks, Split(test=0, seed=member)).set_index("patient_id")
    return trial.slides.assign(part=trial.slides["patient_id"].map(inner["part"]).fillna("test"))


def auroc(slides: pd.DataFrame, probabilities: np.ndarray, task: str, classes: list[str]) -> float:
    known = (slides[f"true_{task}"] != "").to_numpy()
    patients = slides["patient_id"].to_numpy()[known]
    means = pd.DataFrame(probabilities[known], columns=classes).groupby(patients).mean()
    truth = slides[known].groupby(patients)[f"true_{task}"].first()
    return float(np.mean([roc_auc_score(truth == name, means[name]) for name in classes]))


def with_model(trial: Trial, members: int, place: tuple[int, int]) -> dict[str, float]:
    torch.set_num_threads(1)
    tables = []
    for member in range(members):
        slides = parts(trial, *place, member)
        training = trial.variant.training.model_copy(update={"seed": 10 * place[0] + member})
        variant = trial.variant.model_copy(update={"training": training})
        with TemporaryDirectory() as folder:
            inner = replace(trial, slides=slides, variant=variant, folder=Path(folder))
            train_trial(inner, SILENT)
            tables.append(predict(inner, inner.part("test")).select_dtypes("number"))
    mean, test = sum(tables) / members, slides[slides["part"] == "test"]
    return {
        name: auroc(
            test, mean[[f"{name}_{c}" for c in task.classes]].to_numpy(), name, task.classes
        )
        for name, task in trial.scheme.learnt.items()
    }


def with_logistic(trial: Trial, place: tuple[int, int]) -> dict[str, float]:
    slides = parts(trial, *place, 0)
    bags = [StoredBag(trial.store.bag(slide)).load() for slide in slides["slide_id"]]
    pooled = np.array(
        [
            np.r_[b.features.mean(0, dtype="f4"), b.context_features.mean(0, dtype="f4")]
            for b in bags
        ]
    )
    tested, scores = (slides["part"] == "test").to_numpy(), {}
    for name in trial.scheme.learnt:
        truth = slides[f"true_{name}"].to_numpy(dtype=str)
        learnt = ~tested & (truth != "")
        search = GridSearchCV(
            make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
            {"logisticregression__C": [3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1]},
            scoring="roc_auc_ovr",
            cv=StratifiedGroupKFold(3),
            error_score="raise",
        )
        with threadpool_limits(1):
            search.fit(pooled[learnt], truth[learnt], groups=slides["patient_id"][learnt])
        probabilities = search.predict_proba(pooled[tested])
        scores[name] = auroc(slides[tested], probabilities, name, list(search.classes_))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Workspace.at)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--members", type=int, default=1, help="models to average in each fold")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    study = load_study(arguments.study.study_file, arguments.set)
    with open_context(study, arguments.study) as context:
        trial = plan_sweep(context)["full"].trials[0]
    places = [(repeat, fold) for repeat in range(arguments.repeats) for fold in range(FOLDS)]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), spawn) as pool:
        ours = pool.map(partial(with_model, trial, arguments.members), places)
        baseline = pool.map(partial(with_logistic, trial), places)
        ours, baseline = pd.DataFrame(ours), pd.DataFrame(baseline)
    table = pd.DataFrame({study.model.name: ours.mean(), "logistic": baseline.mean()}).T
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())
    differences = (ours - baseline).mean(axis=1)
    # Nadeau and Bengio's correction, since the folds share their training patients.
    error = differences.std() * np.sqrt(1 / len(places) + 1 / (FOLDS - 1))
    print(f"paired difference in the mean: {differences.mean():+.4f} (standard error {error:.4f})")


if __name__ == "__main__":
    main()
