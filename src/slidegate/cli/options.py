"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

StudyPath = Annotated[
    Path, typer.Argument(metavar="STUDY", help="A study's folder or its study.yaml.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the study."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
ClusterOption = Annotated[
    Path | None,
    typer.Option("--cluster", metavar="FILE", help="Use the MLflow of this cluster file."),
]
Restored = Annotated[
    bool, typer.Option("--restored", help="Use the data that `restore` brought back, as it is.")
]
KubeflowRun = Annotated[
    str | None, typer.Option("--run", help="A Kubeflow run. Default: the study's newest.")
]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the run on the cluster until it ends.")]
TrustCode = Annotated[
    bool,
    typer.Option("--trust-code", help="Run the Python code that a model from elsewhere carries."),
]
