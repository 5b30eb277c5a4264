"""Ordinary actions that must not get a model promoted, and better models that must be."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

from slidegate.errors import InputError, NotPassedError
from tests.support.feature_study import FeatureStudy
from tests.support.studies import champion_of, opened, registry, slidegate

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("ray_address")]
INSUFFICIENT = "insufficient_evidence"


def just_short(tmp_path):
    """A study whose first model meets its floor, though the bound does not."""
    study = FeatureStudy(tmp_path, signal=1.8)
    study.settings["gate"][0]["at_least"] = 0.7
    assert study.run().verdict.outcome == INSUFFICIENT
    return study


def test_a_class_that_mostly_has_no_tiles_gives_no_evidence(tmp_path):
    study = FeatureStudy(tmp_path, signal=8)
    rule = {"cohort": "external", "task": "lmp1", "at_least": 0.7}
    study.settings["gate"] = [rule | {"metric": name} for name in ("sensitivity", "specificity")]
    for name in study.table("external")["slide"][:21]:
        study.write("first", "external", name, np.zeros((0, 32)))
        with h5py.File(study.file("first", "external", name), "a") as file:
            file.attrs["slide"] = name  # Files of the same bytes would stop the audit.
    gate = study.run()
    assert [result.outcome for result in gate.verdict.rules] == ["pass", "pass"]
    assert (gate.verdict.outcome, gate.champion) == (INSUFFICIENT, None)
    assert "21 of 35 slides of 'external' with lmp1 positive failed" in gate.verdict.reasons[0]
    assert "external (external): scored on 199 of 220 slides" in study.card


def test_internal_slides_that_are_too_coarse_stop_training(study):
    table = pd.read_csv(study / "internal.csv")
    table.assign(mpp=[4] * 24 + [None] * 21).to_csv(study / "internal.csv", index=False)
    with pytest.raises(InputError, match=r"24 of the 45 slides .* \(24 too_coarse\)"):
        opened(study).run()
    assert len(registry(study).search_model_versions()) == 1


def test_internal_files_that_are_not_there_stop_training_until_they_are_excluded(tmp_path):
    study = FeatureStudy(tmp_path, signal=4)
    absent = list(study.table("internal")["slide"][::2])
    for name in absent:
        study.file("first", "internal", name).unlink()
    with pytest.raises(InputError, match=r"60 of the 120 slides .* \(60 missing\)"):
        study.run()
    exclusion = {"where": {"slide": absent[2:]}, "reason": "They are on another disk."}
    study.settings["cohorts"]["internal"]["exclude"] = [exclusion]
    assert study.run().champion == 1
    splits = study.opened().splits()
    used = (splits["part"] != "test").sum()
    assert f"trained or tuned on {used} of 62 slides" in study.card
    assert "Without features: 2 missing." in study.card
    assert "58 of 120 slides, from 58 patients, chosen by slide. They are on" in study.card
    assert "INT-" not in study.card


def test_a_pass_under_a_lowered_floor_waits_for_a_reason(tmp_path):
    study = just_short(tmp_path)
    floor, lowered = study.settings["gate"][0]["at_least"], {"gate__0__at_least": 0.6}
    for _ in range(2):
        gate = study.run(**lowered)
        assert (gate.verdict.outcome, gate.champion) == ("pass", None)
    assert "was loosened or removed" in gate.verdict.holds[0]
    earlier = study.card.partition("## Earlier attempts")[2]
    assert ": insufficient evidence." in earlier
    assert f"≥ {floor:g}" in earlier
    assert "waits for a reason" in slidegate("promote", study.folder, expect=3, **lowered).err
    slidegate("promote", study.folder, "--reason", "The floor was a typing error.", **lowered)
    assert champion_of(study.folder) == 1
    tags = registry(study.folder).get_model_version("small", "1").tags
    assert "forced" not in tags
    assert any("a typing error" in value for value in tags.values())


@pytest.mark.parametrize("way", ["exclude", "delete the rows", "relabel"])
def test_a_pass_without_the_worst_patients_waits_for_a_reason(tmp_path, way):
    study = just_short(tmp_path)
    scores = pd.read_csv(study.folder / "reports/gate/predictions.csv", index_col="patient_id")
    errors = (scores["lmp1_positive"] - (scores["true_lmp1"] == "positive")).abs()
    worst, table = list(errors.nlargest(12).index), study.table("external")
    is_worst = table["patient"].isin(worst)
    if way == "exclude":
        exclusion = {"where": {"patient": worst}, "reason": "Poor sections."}
        study.settings["cohorts"]["external"]["exclude"] = [exclusion]
    elif way == "relabel":
        table["lmp1"] ^= is_worst
    else:
        table = table[~is_worst]
    table.to_csv(study.folder / "external.csv", index=False)
    gate = study.run()
    assert (gate.verdict.outcome, gate.champion) == ("pass", None)
    change = "relabelled" if way == "relabel" else "dropped"
    assert f"12 of the 220 patients of 'external' were {change}" in study.card
    assert ("12 of 220 slides, from 12 patients" in study.card) == (way == "exclude")
    with pytest.raises(NotPassedError, match="waits for a reason"):
        study.opened().promote()


def test_each_new_seed_is_judged_harder_whatever_the_cohort_is_called(tmp_path):
    scout, study = (FeatureStudy(tmp_path / name, signal=1.8) for name in ("scout", "study"))
    lucky = scout.run(training__seed=1).verdict.rules[0]
    study.settings["gate"][0]["at_least"] = round(lucky.bound - 0.002, 3)
    assert study.run().verdict.outcome == INSUFFICIENT
    second = study.run(training__seed=1).verdict.rules[0]
    assert (second.outcome, second.confidence) == (INSUFFICIENT, pytest.approx(0.975))
    assert second.estimate == lucky.estimate
    study.settings["cohorts"]["fresh"] = study.settings["cohorts"].pop("external")
    study.settings["cohorts"]["fresh"]["id_prefix"] = "new-"
    study.settings["gate"][0]["cohort"] = "fresh"
    gate = study.run(training__seed=1)
    assert (gate.verdict.cohorts["fresh"].attempt, gate.models_scored) == (2, {"fresh": 2})
    assert gate.verdict.rules[0].bound == pytest.approx(second.bound)
    assert (gate.champion, gate.verdict.holds) == (None, [])
    assert study.card.partition("## Earlier attempts")[2].count(", full (model ") == 2


def test_training_features_that_were_saved_again_are_a_leak(tmp_path):
    study = FeatureStudy(tmp_path, signal=0)
    internal = study.table("internal")
    external = internal.replace("INT-", "OTHER-", regex=True)
    external.to_csv(tmp_path / "external.csv", index=False)
    shutil.rmtree(tmp_path / "first/external")
    for old, new in zip(internal["slide"], external["slide"], strict=True):
        with h5py.File(study.file("first", "internal", old)) as file:
            features = file["features"][:][::-1].astype(np.float16)
        study.write("first", "external", new, features, compression="gzip")
    gate = study.run()
    learnt = (study.opened().splits()["part"] != "test").sum()
    assert (gate.verdict.outcome, gate.champion) == ("fail", None)
    assert f"tuned on {learnt} of the external patients" in gate.verdict.reasons[0]
    copies = pd.read_csv(tmp_path / "reports/gate/predictions.csv")
    assert list(copies["copy_of"].str[-3:]) == list(copies["slide_id"].str[-3:])


def test_the_champion_is_not_scored_on_features_that_were_made_again(tmp_path):
    study = FeatureStudy(tmp_path, signal=4)
    first = study.run()
    study.embed("first", signal=2, seed=1)
    gate = study.run()
    own, duel = gate.verdict.rules
    assert duel.estimate == pytest.approx(own.estimate - first.verdict.rules[0].estimate)
    assert (own.outcome, duel.outcome, gate.champion) == ("pass", "fail", 1)
    assert "stored predictions" in study.card


def test_a_lost_database_does_not_crown_a_worse_model(tmp_path):
    study = FeatureStudy(tmp_path / "study", signal=4)
    assert study.run().champion == 1
    (study.folder / "mlflow.db").unlink()
    study.embed("second", signal=2, seed=1)
    study.opened()
    printed = slidegate("run", study.folder).out
    assert "The champion was version 1" in " ".join(printed.split())
    assert (study.run().champion, study.run(training__seed=1).champion) == (None, None)
    earlier = study.card.partition("## Earlier attempts")[2]
    assert (earlier.count(": pass."), earlier.count(": a pass that waited for a reason.")) == (1, 1)


@pytest.mark.parametrize("encoder", ["first", "second"])
def test_a_clearly_better_candidate_replaces_the_champion(tmp_path, encoder):
    study = FeatureStudy(tmp_path, signal=2 if encoder == "second" else 4)
    rule = {"cohort": "external", "task": "lmp1", "metric": "sensitivity", "at_least": 0.3}
    study.settings["gate"].append(rule)
    table = study.table("internal")
    mislabelled = (table.index % 5 < 2) & (encoder == "first")
    table.assign(lmp1=table["lmp1"] ^ mislabelled).to_csv(tmp_path / "internal.csv", index=False)
    assert study.run().champion == 1
    table.to_csv(tmp_path / "internal.csv", index=False)
    if encoder == "second":
        study.embed("second", signal=5, seed=1)
    gate = study.run()
    assert (gate.verdict.outcome, gate.challenged, gate.champion) == ("pass", 1, 2)
    assert "gain on version 1 at its specificity" in gate.verdict.rules[3].rule
    assert "forced" not in registry(study.folder).get_model_version("small", "2").tags
    assert study.opened().rollback().version == 1


def test_a_damaged_attempt_is_read_from_mlflow_or_else_holds_the_pass(tmp_path):
    study = just_short(tmp_path)
    damaged = max(tmp_path.glob("attempts/2*.json"))
    damaged.write_text("{")
    assert "loosened" in study.run(gate__0__at_least=0.6).verdict.holds[0]
    for copy in tmp_path.rglob(damaged.name):
        copy.write_text("{")
    gate = study.run(gate__0__at_least=0.61)
    assert (gate.champion, "is damaged or gone" in gate.verdict.holds[-1]) == (None, True)


def test_external_patients_who_are_there_twice_give_no_evidence(tmp_path):
    study = just_short(tmp_path)
    table = study.table("external")
    again = table.replace("EXT-", "BATCH2-", regex=True)
    for old, new in zip(table["slide"], again["slide"], strict=True):
        with h5py.File(study.file("first", "external", old)) as file:
            study.write("first", "external", new, file["features"][:], compression="gzip")
    pd.concat([table, again]).to_csv(tmp_path / "external.csv", index=False)
    verdict = study.run().verdict
    assert (verdict.rules[0].outcome, verdict.outcome) == ("pass", INSUFFICIENT)
    assert "440 slides of 'external' are copies of each other" in verdict.reasons[0]
