"""The steps that DVC versions. Each runs its own stages; the caller runs those before it."""

from slidegate.backends import dvc
from slidegate.cluster import relay
from slidegate.runtime import progress
from slidegate.steps.results import AuditResult, EmbedResult, SplitResult
from slidegate.study.workspace import Workspace

VERSIONED_STAGES = ["manifest", "labels", "split"]


def resolve(workspace: Workspace) -> None:
    _reproduce(workspace, "resolve")


def version_data(workspace: Workspace) -> None:
    progress.report("Versioning tables and slides")
    _reproduce(workspace, "resolve", "manifest")
    progress.finish("Versioning tables and slides")


def validate(workspace: Workspace, *, to_train: bool = True) -> AuditResult:
    progress.report("Auditing labels")
    _reproduce(workspace, "labels")
    result = AuditResult.read(workspace)
    result.require_clean(to_train=to_train)
    progress.finish("Auditing labels", f"warnings: {len(result.audit.findings)}")
    return result


def split(workspace: Workspace) -> SplitResult:
    progress.report("Splitting patients")
    _reproduce(workspace, "split")
    if remote := workspace.resolved_study().remote:
        dvc.push(workspace, remote, VERSIONED_STAGES)
    result = SplitResult.read(workspace)
    progress.finish("Splitting patients", f"data version {result.data_version}")
    return result


def embed(workspace: Workspace) -> EmbedResult:
    _reproduce(workspace, "embed")
    if remote := workspace.resolved_study().remote:
        dvc.push(workspace, remote, ["manifest", "labels", "embed"])
    return EmbedResult.read(workspace)


def _reproduce(workspace: Workspace, *stages: str) -> None:
    with relay.receiving(workspace):
        for stage in stages:
            dvc.reproduce(workspace, stage)
