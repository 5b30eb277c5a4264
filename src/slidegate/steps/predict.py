"""Scores new slides with a registered model."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from slidegate import progress
from slidegate.backends.mlflow import open_store
from slidegate.cohorts.matching import slide_id_of
from slidegate.cohorts.tables import export_csv
from slidegate.errors import InputError, listing
from slidegate.features.store import OK
from slidegate.inference.predictor import Predictor
from slidegate.slides.formats import find_slides
from slidegate.study.base import Section
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


class Predictions(Section):
    model: str
    file: Path
    classes: dict[str, dict[str, str]]
    """For each slide that was scored: its class in each task."""
    failures: dict[str, str]

    @property
    def exit_code(self) -> int:
        return 0 if self.classes else InputError.exit_code


def predict(
    workspace: Workspace,
    study: Study,
    inputs: Sequence[Path],
    out: Path,
    *,
    model: str | None = None,
    mpp: float | None = None,
    context: Path | None = None,
) -> Predictions:
    for path in inputs:
        if not path.exists():
            raise InputError(f"There is no file or folder {path}.")
    out.mkdir(parents=True, exist_ok=True)
    progress.report("Predicting", note="loading the model")
    weights = workspace.locate(study.encoder.weights) if study.encoder.weights else None
    with open_store(study, workspace) as store:
        if model is None:
            if (champion := store.champion()) is None:
                raise InputError(
                    f"'{study.name}' has no champion yet. Promote one, or give --model."
                )
            model = f"models:/{study.name}/{champion}"
        with store.model_folder(model) as folder:
            predictor = Predictor(folder, weights)
            paths = _files(inputs, features=predictor.card.extraction is None)
            table = predictor.predict(paths, mpp=mpp, context=context)
    export_csv(table, out / "predictions.csv")
    table = table.set_index("slide_id")
    scored = table["status"] == OK
    return Predictions(
        model=model,
        file=out / "predictions.csv",
        classes=table.loc[scored, list(predictor.card.decider.thresholds)].to_dict("index"),
        failures=table.loc[~scored, "reason"].to_dict(),
    )


def _files(inputs: Sequence[Path], *, features: bool) -> list[Path]:
    found = []
    for path in inputs:
        inside = sorted(path.rglob("[!.]*.h5")) if features else find_slides(path)
        found += inside if path.is_dir() else [path]
    paths = list(dict.fromkeys(path.absolute() for path in found))
    if not paths:
        raise InputError(
            f"There are no {'feature files' if features else 'slides'} in {listing(inputs)}."
        )
    if repeated := [
        name for name, n in Counter(slide_id_of(p.name) for p in paths).items() if n > 1
    ]:
        raise InputError(
            f"Several files share the slide id {listing(repeated)}. Predict them apart."
        )
    return paths
