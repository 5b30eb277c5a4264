"""What the Kubeflow UI shows of a run. Each `target` is the path of a component's artifact."""

import shutil
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from slidegate.cluster.submission import Submission
from slidegate.errors import AuditError
from slidegate.runtime.files import write_text
from slidegate.steps.embed.classifier import TissueResult
from slidegate.steps.release.results import GateResult
from slidegate.steps.results import AuditResult, Comparison, Sweep
from slidegate.study.workspace import Workspace


@contextmanager
def showing_audit(study: str, target: str) -> Iterator[None]:
    workspace = Workspace.at(study)
    try:
        yield
    except AuditError:
        # Kubeflow drops the artifacts of a task that fails. So in a pod this task ends well, and
        # the next one fails at once with the audit's error, which `pods.reporting` has kept.
        if not workspace.submission.exists():
            raise
    shutil.copyfile(AuditResult.read(workspace).report, target)


def show_classifier(study: str, target: str) -> None:
    workspace = Workspace.at(study)
    result = TissueResult.read(workspace)
    run = _mlflow_run(result.run_id, workspace) if result.run_id else "The classifier is reused."
    write_text(Path(target), f"{run}\n\n    {result.model}\n")


def show_sweep(study: str, target: str) -> None:
    workspace = Workspace.at(study)
    sweep = Sweep.read(workspace)
    run = _mlflow_run(sweep.run_id, workspace)
    write_text(Path(target), f"{run}\n\nCandidate: `{sweep.candidate}`\n")


def show_comparison(study: str, target: str, log_metric: Callable[[str, float], None]) -> None:
    workspace = Workspace.at(study)
    comparison = Comparison.read(workspace)
    shutil.copyfile(Comparison.path(workspace).with_name(comparison.report.name), target)
    for cohort, standings in comparison.cohorts.items():
        for standing in standings:
            for task, estimate in standing.auroc.items():
                if standing.variant == comparison.candidate and estimate.value is not None:
                    log_metric(f"{cohort}/{task}_auroc", estimate.value)


def show_verdict(study: str, target: str) -> None:
    result = GateResult.read(Workspace.at(study))
    verdict, lines = result.verdict, [f"candidate: {result.candidate}"]
    if result.version is not None:
        waits = ", which waits for `slidegate promote --reason`" * bool(verdict.holds)
        lines.append(f"registered as version {result.version}{waits}")
    for rule in verdict.rules:
        facts = []
        if rule.estimate is not None:
            facts = [f"estimate {rule.estimate:.3f}", f"bound {rule.bound_in_words}"]
        facts += filter(None, [f"{rule.patients} patients", rule.reason])
        lines.append(f"{rule.outcome}: {rule.rule} ({', '.join(facts)})")
    # As a block of code, in which the ids that a reason may name stay text.
    block = textwrap.indent(
        "\n".join([*lines, *verdict.reasons, *verdict.notes, *verdict.holds]), "    "
    )
    write_text(Path(target), f"# Verdict: {verdict.outcome.replace('_', ' ')}\n\n{block}\n")


def _mlflow_run(run_id: str, workspace: Workspace) -> str:
    if not workspace.submission.exists():
        return f"MLflow run {run_id}"
    return f"[MLflow run {run_id}]({Submission.read(workspace).cluster.mlflow_link(run_id)})"
