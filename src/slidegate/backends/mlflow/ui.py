"""MLflow's web pages."""

import json
import os
import sys

from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import VALIDATION_AUROC, score_prefix
from slidegate.study.schema import Study

_VIEW = "newest-sweep"


def runs_link(home: str, store: Store, study: Study) -> str:
    """Return the address of the newest sweep's variants, best first, on the server at `home`.

    An address cannot choose columns, so it names a view that is saved with the experiment.
    """
    if (sweep := store.tracked().newest_sweep()) is None:
        return home
    means = [f"{score_prefix(cohort)}/auroc" for cohort in (None, *study.named("external"))]
    view = {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{sweep.id}'",
        "orderByKey": f"metrics.`{VALIDATION_AUROC}`",
        "orderByAsc": False,
        "selectedColumns": [
            *(f"metrics.`{name}`" for name in (VALIDATION_AUROC, *means)),
            *("params.`model.name`", "params.`encoder.name`", "tags.`candidate`"),
        ],
    }
    store.tag_experiment(sweep.experiment_id, f"mlflow.sharedViewState.{_VIEW}", json.dumps(view))
    query = f"workflowType=machine_learning&viewStateShareKey={_VIEW}"
    return f"{home}/#/experiments/{sweep.experiment_id}/runs?{query}"


def serve_ui(uri: str, port: int) -> None:
    """Become the MLflow server, so that signals reach it directly."""
    options = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port)]
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--no-serve-artifacts"]
    unused = ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY"]
    environment = os.environ | dict.fromkeys(unused, "false")
    os.execve(sys.executable, [*command, *options], environment)
