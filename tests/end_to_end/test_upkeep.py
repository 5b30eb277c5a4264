"""`status`, `clean` and `restore`, and the results that the Python API reads."""

import shutil

import h5py
import numpy as np
import pytest
import safetensors.torch
from sklearn.metrics import roc_auc_score

from slidegate.api import open_study
from slidegate.errors import InputError, SlidegateError
from slidegate.steps.context import open_context
from slidegate.steps.sweep.ensembles import plan_sweep
from slidegate.study.setup import create_study
from slidegate.study.workspace import Workspace
from tests.support.http import running_site
from tests.support.studies import dvc_status, imported_study, replace_in, slidegate

QUICK = ["model.name=logistic", "training.epochs=1"]


def test_status_gives_the_ids_that_promote_and_restore_take(first_run):
    printed = slidegate("status", first_run.study, training__seed=1).out
    assert printed.count(first_run.result["sweep"]["run_id"]) == 2
    assert "changed: the settings of full" in printed
    assert "The champion is version 1." in printed


def test_a_dry_run_tells_of_labels_that_would_stop_the_run(study):
    replace_in(study / "internal.csv", "002-A,Mutant", "002-A,Mutnat")
    plan = open_study(study).plan()
    assert (plan.steps[-1].step, plan.exit_code) == ("validate", 2)
    assert "so all stay" in open_study(study).clean().note
    assert list(study.glob("trials/*"))


def test_results_are_frames_and_never_those_of_other_settings(first_run):
    study = open_study(first_run.study)
    assert study.labels().groupby("cohort")["patient_id"].nunique().tolist() == [32, 40]
    assert study.splits()["part"].value_counts()["test"] == 8
    first = study.bags().iloc[0]
    with h5py.File(first["path"]) as bag:
        assert len(bag["features"]) == first["tiles"]
    external = study.predictions().query("cohort == 'external'")
    area = roc_auc_score(external["true_codel"] == "codeleted", external["codel_codeleted"])
    row = "cohort == 'external' and level == 'patient' and output == 'codel' and metric == 'auroc'"
    assert study.metrics().query(row)["value"].iloc[0] == pytest.approx(area)
    assert study.verdict().rules[0].estimate == pytest.approx(area)
    assert len(study.predictions("slide").query("cohort == 'external'")) == 36
    with pytest.raises(InputError, match="changed: the settings of full"):
        open_study(first_run.study, "training.seed=1").verdict()


def test_an_open_study_notices_an_edit_to_its_file(study):
    opened = open_study(study)
    assert opened.verdict().outcome == "pass"
    replace_in(study / "study.yaml", "at_least: 0.55", "at_least: 0.99")
    with pytest.raises(InputError, match="changed: the audit"):
        opened.verdict()


def test_clean_keeps_the_champions_trials_under_another_name_or_without_the_store(study):
    renamed = open_study(study, "name=other", "training.seed=1")
    assert renamed.clean(dry_run=True).freed["trials"].paths == []
    (study / "mlflow.db").write_bytes(b"damaged" * 1000)
    with pytest.raises(SlidegateError, match=r"mlflow\.db"):
        renamed.status()
    (study / "mlflow.db").unlink()
    assert "so all stay" in renamed.clean().note


def test_a_plan_downloads_no_table(tmp_path):
    create_study(Workspace.at(tmp_path), "glioma")
    with running_site() as site:
        first, *later = open_study(tmp_path, f"cohorts.tcga.table.url={site.url}/t").plan().steps
    assert site.requests == []
    assert "has yet to be downloaded" in first.reasons[0]
    assert not any(state.certain for state in later)


def test_calibration_is_part_of_a_models_identity(study):
    with open_context(open_study(study).settings, Workspace.at(study)) as context:
        ensemble = plan_sweep(context)["full"]
        before, path = ensemble.model_key, ensemble.trials[0].weights
        state = safetensors.torch.load(path.read_bytes())
        state[next(key for key in state if "calibration" in key and key.endswith("shift"))] += 1
        path.write_bytes(safetensors.torch.save(state))
        assert ensemble.model_key != before


@pytest.mark.long
def test_clean_frees_what_no_setting_and_no_version_needs(study, ray_address):
    needed = {*study.glob("trials/*"), *study.glob("data/features/*")}
    tried = open_study(study, *QUICK, "tiles.limit=1")
    tried.step("train")
    first, second = study.glob("mlartifacts/models/*/artifacts/artifacts/model/encoder.safetensors")
    assert first.samefile(second)
    (left := study / "data/.0123456789ab.tmp.csv").touch()

    kept = tried.clean(dry_run=True).freed
    assert [kind for kind, freed in kept.items() if freed.paths] == ["temporary files"]
    assert left.exists()
    (study / "reports/sweep.json").unlink()
    freed = slidegate("clean", study, "--json").json["freed"]
    assert [len(kind["paths"]) for kind in freed.values()] == [1, 1, 1, 1, 0]
    assert freed["unregistered models"]["bytes"] < 10**7, "Its encoder is still in use."
    assert {*study.glob("trials/*"), *study.glob("data/features/*")} == needed
    assert len(list(study.glob("mlartifacts/models/*"))) == 1
    assert not left.exists()
    result = open_study(study).run()
    assert (result.sweep.trained, result.gate.champion) == (0, 1)


def test_restored_data_outlasts_other_commands_and_the_caches(first_run, study):
    replace_in(study / "internal.csv", "003-A,Mutant,non-codel,0", "003-A,Mutant,non-codel,-2")
    today = open_study(study)
    then = today.restore(first_run.result["sweep"]["run_id"])
    assert today.step("split").data_version != first_run.result["sweep"]["data_version"]
    shutil.rmtree(study / ".slidegate")
    sweep = then.step("train")
    assert (sweep.run_id, sweep.trained) == (first_run.result["sweep"]["run_id"], 0)
    assert (then.labels() != today.labels()).loc[:, "cdkn"].sum() == 1
    with pytest.raises(InputError, match="reads today's tables"):
        then.clean()
    today.step("split")
    today.step("embed")
    assert dvc_status(study) == {}


def test_slides_that_stay_unusable_do_not_make_the_trials_look_outdated(tmp_path, ray_address):
    imported_study(tmp_path, {"internal": 80, "external": 40}, training={"epochs": 1})
    (tmp_path / "internal/internal-0.h5").write_bytes(b"cut short")
    (tmp_path / "internal/internal-2.h5").write_bytes(b"cut short too")
    with h5py.File(tmp_path / "internal/internal-4.h5", "w") as empty:
        empty["features"] = np.zeros((0, 64), np.float32)
    study = open_study(tmp_path)
    study.step("compare")
    due = {state.step: state.makes for state in study.plan().steps if state.is_due}
    assert due == {"embed": {"bags": ["internal-0", "internal-2"]}, "gate": {}, "promote": {}}
    result = study.clean()
    assert (result.note, result.freed["trials"].paths) == ("", [])
