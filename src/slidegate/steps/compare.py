"""The `compare` step: scores every variant, now that the candidate is fixed, and reports."""

import shutil

from slidegate import progress
from slidegate.files import code_version, file_digest, key_of
from slidegate.steps.results import Comparison, Sweep
from slidegate.study.workspace import Workspace

_ACTIVITY = "Comparing"


def compare(workspace: Workspace) -> Comparison:
    progress.report(_ACTIVITY)
    study, sweep, path = (
        workspace.resolved_study(),
        Sweep.read(workspace),
        Comparison.path(workspace),
    )
    files = [
        file_digest(p) for p in (workspace.feature_index, workspace.attributes, workspace.audit)
    ]
    key = key_of(sweep.model_dump(exclude={"trained"}), files, study.strata, code_version())
    if not path.exists() or Comparison.read(workspace).key != key:
        from slidegate.steps.comparing import compare_variants  # Slow to import.

        shutil.rmtree(path.parent, ignore_errors=True)
        standings = compare_variants(study, workspace, sweep, path.parent)
        report = path.with_name("report.html")
        Comparison(key=key, candidate=sweep.candidate, cohorts=standings, report=report).write(
            workspace
        )
    progress.finish(_ACTIVITY)
    return Comparison.read(workspace).model_copy(update={"report": path.with_name("report.html")})
