"""Scores new slides with a registered model."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from slidegate.errors import InputError
from slidegate.features.store import OK
from slidegate.predicting.open_model import ACTIVITY, OpenModel, Options
from slidegate.predicting.results_folder import ResultsFolder
from slidegate.runtime.progress import Progress
from slidegate.slides.losses import TissueLoss, large_loss
from slidegate.study.base import Section
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


class Predictions(Section):
    model: str
    file: Path
    patients_file: Path
    page: Path
    classes: dict[str, dict[str, str]]
    """For each slide that was scored: its class in each task."""
    unfamiliar: list[str]
    disagreeing: list[str]
    large_losses: dict[str, TissueLoss]
    failures: dict[str, str]
    warning: str = ""

    @property
    def exit_code(self) -> int:
        return 0 if self.classes else InputError.exit_code


def predict(
    workspace: Workspace,
    study: Study,
    inputs: Sequence[str],
    uri: str | None,
    options: Options,
    progress: Progress,
    *,
    trust_code: bool = False,
) -> Predictions:
    assert options.out is not None
    progress.report(ACTIVITY, note="loading the model")
    with closing(OpenModel.of_study(study, workspace, uri, trust_code=trust_code)) as model:
        table = model.predict(inputs, options, progress).slides.set_index("slide_id")
    out, scored = ResultsFolder(options.out), table[table["status"] == OK]
    losses = {slide: large_loss(row) for slide, row in scored.to_dict("index").items()}
    return Predictions(
        model=model.uri,
        file=out.slides,
        patients_file=out.patients,
        page=out.index,
        classes=scored[list(model.card.decider.thresholds)].to_dict("index"),
        unfamiliar=list(scored.index[scored["unfamiliar"]]),
        disagreeing=list(scored.index[scored["disagrees"]]),
        large_losses={slide: loss for slide, loss in losses.items() if loss},
        failures=table.loc[table["status"] != OK, "reason"].to_dict(),
        warning=model.warning,
    )
