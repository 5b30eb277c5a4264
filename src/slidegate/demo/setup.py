"""Writes a demo: a study, and the synthetic data that it names."""

from pathlib import Path

from slidegate.demo.cohort import draw_glioma
from slidegate.demo.lmp1 import draw_lmp1
from slidegate.errors import InputError, suggest
from slidegate.runtime.files import write_text
from slidegate.study.workspace import Workspace

_DEMOS = {"glioma": draw_glioma, "lmp1": draw_lmp1}


def draw_demo(workspace: Workspace, preset: str) -> None:
    """Draw the demo, unless the folder holds it already."""
    if preset not in _DEMOS:
        raise InputError(f"There is no demo '{preset}'. {suggest(preset, _DEMOS)}")
    study = Path(__file__).with_name(f"{preset}.yaml").read_text(encoding="utf-8")
    title = study.splitlines()[0].encode()
    if workspace.study_file.exists() and workspace.study_file.read_bytes().startswith(title):
        return
    if workspace.folder.exists() and any(p.name != "synthetic" for p in workspace.folder.iterdir()):
        raise InputError(f"{workspace.folder} holds other files. Give the demo a new folder.")
    _DEMOS[preset](workspace.folder / "synthetic")
    write_text(workspace.study_file, study)
