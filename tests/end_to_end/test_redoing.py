"""What a change makes a run redo, and whether `--dry-run` foresees it."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import slidegate as package
from slidegate.api import open_study
from slidegate.demo.cohort import draw_cohort
from slidegate.errors import InputError
from tests.support.studies import dvc_status, registry, replace_in, slidegate, times_of

STORED = {
    "bags": "data/features/*/*.h5",
    "trials": "trials/*/weights.safetensors",
    "scores": "trials/*/*.csv",
    "verdict": "reports/gate/predictions.csv",
}


def change_settings(study, change):
    settings = yaml.safe_load((study / "study.yaml").read_text())
    change(settings)
    (study / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))


def stored(study):
    times = {kind: set(times_of(study, pattern).items()) for kind, pattern in STORED.items()}
    return times | {"models": set(study.glob("mlartifacts/models/*"))}


def foreseen(plan):
    counts = {kind: len(names) for step in plan["steps"] for kind, names in step["makes"].items()}
    gate = next(step for step in plan["steps"] if step["step"] == "gate")
    return counts | {"verdict": 1} if gate["is_due"] else counts


def redone(study, env=None):
    """Run the study. Returns how many results of each kind were written."""
    before, untouched = stored(study), times_of(study, "**/*")
    if env:
        plan = slidegate("run", study, "--dry-run", "--json", env=env).json
    else:
        plan = open_study(study).plan().model_dump()
    assert times_of(study, "**/*") == untouched
    if env:
        slidegate("run", study, env=env)
    else:
        open_study(study).run()
    counts = {kind: len(new) for kind, now in stored(study).items() if (new := now - before[kind])}
    assert foreseen(plan) == {kind: count for kind, count in counts.items() if kind != "models"}
    return counts


@pytest.mark.long
def test_each_input_redoes_what_depends_on_it_and_what_the_dry_run_said(
    first_run, study, ray_address, tmp_path
):
    slides = Path(shutil.copytree(first_run.slides, tmp_path / "slides"))
    replace_in(study / "study.yaml", str(first_run.slides), str(slides))
    change_settings(study, lambda settings: settings.update(compute={"address": ray_address}))
    assert redone(study) == {}

    replace_in(study / "external.csv", "003-A,Mutant,non-codel,0", "003-A,Mutant,non-codel,-2")
    assert redone(study) == {"verdict": 1}

    change_settings(study, lambda settings: settings["gate"][0].update(at_least=0.56))
    assert redone(study) == {"verdict": 1}

    draw_cohort(slides / "more", "external", patients=3, size=(512, 512))
    cohort = {"role": "external", "table": f"{slides}/more/external.csv", "id_prefix": "x-"}
    cohort["slides"] = f"{slides}/more/external"
    change_settings(study, lambda settings: settings["cohorts"].update(more=cohort))
    assert redone(study) == {"bags": 4, "scores": 1, "verdict": 1}

    losing = {"weak": {"model.name": "constant"}}
    change_settings(study, lambda settings: settings.update(ablations=losing))
    assert redone(study) == {"trials": 1, "scores": 3, "verdict": 1}

    changed = slides / "more/external/SYNTHETIC-EXT-001-A.svs"
    changed.write_bytes(changed.read_bytes() + b"\0")
    assert redone(study) == {"bags": 1, "scores": 2, "verdict": 1}

    code = shutil.copytree(Path(package.__file__).parent, tmp_path / "code/slidegate")
    with (code / "models/logistic.py").open("a") as source:
        source.write("EDITED = True\n")
    edited = {"PYTHONPATH": str(code.parent)}
    assert redone(study, edited) == {"trials": 1, "scores": 3, "verdict": 1}
    assert len(registry(study).search_model_versions()) == 1

    splits = pd.read_csv(study / "data/splits.csv")
    table = pd.read_csv(study / "internal.csv")
    patient = splits.loc[splits["part"] == "train", "patient_id"].iloc[0]
    table.loc[table["Patient ID"] == patient, "NMP"] = None
    table.to_csv(study / "internal.csv", index=False)
    assert redone(study) == {"trials": 2, "models": 1, "scores": 6, "verdict": 1}
    assert dvc_status(study) == {}


@pytest.mark.long
def test_damaged_results_are_made_again(first_run, study, ray_address):
    (trial,) = study.glob("trials/*/")
    original = {path.name: path.read_bytes() for path in trial.glob("*.csv")}
    lines = (trial / "test.csv").read_text().splitlines(keepends=True)
    (trial / "test.csv").write_text("".join(lines[:4]))
    for path in (*study.glob("data/features/*/entries.json"), study / "data/splits.csv"):
        path.write_text("")
    (study / "dvc.lock").write_text("x: [")
    with pytest.raises(InputError, match="full on internal test are damaged"):
        open_study(study).predictions()
    assert redone(study) == {"scores": 1}

    (trial / "result.json").write_text("")
    assert "result.json" in json.dumps(open_study(study).plan().model_dump())
    (trial / "weights.safetensors").unlink()
    (member,) = study.glob("mlartifacts/models/*/artifacts/artifacts/model/member-0.safetensors")
    weights = member.read_bytes()
    member.write_bytes(weights[:100])
    bag = min(study.glob("data/features/*/*.h5"))
    bag.write_bytes(bag.read_bytes()[:2000])
    result = open_study(study).run()
    assert [state.makes.get("bags") for state in result.steps if state.step == "embed"] == [
        [bag.stem]
    ]
    assert member.read_bytes() == weights
    assert (result.sweep.trained, result.gate.version) == (1, 1)
    assert {path.name: path.read_bytes() for path in trial.glob("*.csv")} == original
