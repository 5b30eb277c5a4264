"""The commands of dvc.yaml. They run in the study folder and never call DVC."""

import json
import os
import sys
from importlib import import_module

from slidegate.cluster import relay
from slidegate.runtime.files import code_version, write_text
from slidegate.runtime.privacy import stay_private
from slidegate.study.ignoring import keep_out_of_git
from slidegate.study.loading import load_study
from slidegate.study.setup import protect_users_files
from slidegate.study.workspace import Workspace

OVERRIDES_VARIABLE = "SLIDEGATE_OVERRIDES"
# By name, so that a stage imports only what it needs.
_LEAVES = {
    "resolve": ("stages", "resolve"),
    "manifest": ("manifest", "write_manifest"),
    "labels": ("labels", "write_labels"),
    "split": ("labels", "write_splits"),
    "embed": ("embedding", "write_features"),
}


def main() -> None:
    stay_private()
    if len(sys.argv) != 2 or sys.argv[1] not in _LEAVES:
        sys.exit(f"dvc.yaml runs this as `slidegate-stage {{{','.join(_LEAVES)}}}`.")
    module, function = _LEAVES[sys.argv[1]]
    relay.call(getattr(import_module(f"slidegate.steps.{module}"), function), ".")


def resolve(workspace: Workspace) -> None:
    study = load_study(workspace.study_file, json.loads(os.environ.get(OVERRIDES_VARIABLE, "[]")))
    protect_users_files(study, workspace)
    keep_out_of_git(study, workspace)
    write_text(workspace.params, study.model_dump_json(indent=1))
    write_text(workspace.code_version, json.dumps(code_version()))
