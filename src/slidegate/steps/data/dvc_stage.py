"""`slidegate-stage NAME`, the command of each stage in dvc.yaml. It is for `dvc repro` alone."""

import sys

from slidegate.errors import SlidegateError
from slidegate.runtime.privacy import stay_private
from slidegate.steps.context import claimed, open_context
from slidegate.steps.data.split_memory import refuse_edited_splits
from slidegate.steps.table import STEPS
from slidegate.steps.walk import bring_up_to_date
from slidegate.study.loading import load_study
from slidegate.study.workspace import Workspace


def main() -> None:
    """Run a stage's step in the current folder. DVC itself then records the outputs."""
    stay_private()
    steps = {step.stage.name: step for step in STEPS.values() if step.stage}
    if len(sys.argv) != 2 or sys.argv[1] not in steps:
        sys.exit(f"dvc.yaml runs this as `slidegate-stage {{{','.join(steps)}}}`.")
    workspace = Workspace.at(".")
    try:
        study = load_study(workspace.study_file)
        with claimed(study, workspace), open_context(study, workspace) as context:
            refuse_edited_splits(
                context
            )  # In the first stage, since DVC deletes it before its own.
            bring_up_to_date(steps[sys.argv[1]], context)
    except SlidegateError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
