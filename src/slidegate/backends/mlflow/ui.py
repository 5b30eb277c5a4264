"""MLflow's web pages."""

import os
import sys
from urllib.parse import quote, urlencode

from slidegate.backends.mlflow.tracked import SWEEP_RUN, VALIDATION_AUROC, Run


def runs_link(home: str, sweep: Run | None) -> str:
    """Return the address of a sweep's variants, best first, on the MLflow server at `home`."""
    if sweep is None:
        return home
    query = {
        "workflowType": "machine_learning",
        "searchFilter": f"tags.{SWEEP_RUN} = '{sweep.id}' and tags.kind = 'variant'",
        "orderByKey": f"metrics.`{VALIDATION_AUROC}`",
        "orderByAsc": "false",
    }
    return f"{home}/#/experiments/{sweep.experiment_id}/runs?{urlencode(query, quote_via=quote)}"


def serve_ui(uri: str, port: int) -> None:
    """Become the MLflow server, so that signals reach it directly."""
    options = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port)]
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--no-serve-artifacts"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, [*command, *options], environment)
