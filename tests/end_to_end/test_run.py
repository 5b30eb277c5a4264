"""`slidegate run`, and what is done with its model."""

import ipaddress
import json
import re
import subprocess

import h5py
import numpy as np
import pandas as pd
import pytest

from slidegate.api import open_study
from slidegate.errors import NotPassedError
from tests.support.programs import program
from tests.support.studies import (
    bag_times,
    champion_of,
    opened,
    registry,
    runs_of,
    slidegate,
    times_of,
)


def test_a_model_that_finds_the_signal_becomes_the_champion(first_run):
    verdict = first_run.result["gate"]["verdict"]
    assert verdict["outcome"] == "pass"
    assert min(rule["estimate"] for rule in verdict["rules"]) > 0.8
    assert champion_of(first_run.study) == 1
    version = registry(first_run.study).get_model_version("small", "1")
    assert version.tags["verdict"] == "pass"
    assert version.tags["data_version"] == first_run.result["sweep"]["data_version"]


def test_every_run_holds_its_settings_code_and_data(first_run):
    runs = runs_of(first_run.study)
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    for run in runs:
        files = {file.path for file in registry(first_run.study).list_artifacts(run.info.run_id)}
        assert {"dvc.lock", "params.json"} <= files
        assert run.data.params["model.width"] == "32"
        assert run.data.tags["data_version"] == first_run.result["sweep"]["data_version"]
        assert re.fullmatch("[0-9a-f]{16}", run.data.tags["code_version"])
        assert run.data.metrics["external/external/codel_auroc"] > 0.8
        assert {data.dataset.name for data in run.inputs.dataset_inputs} >= {"internal", "external"}


def test_bags_have_the_documented_format(first_run):
    with h5py.File(next(first_run.study.glob("data/features/*/*.h5"))) as bag:
        tiles, contexts = len(bag["features"]), len(bag["context_features"])
        assert (bag["features"].shape, bag["features"].dtype) == ((tiles, 512), np.float16)
        assert bag["coords"].shape == (tiles, 2)
        assert set(bag["context_index"]) == set(range(contexts))
        inside = bag["coords"][()] - bag["context_coords"][()][bag["context_index"][()]]
        assert set(inside.ravel()) == {0, 128}
        assert (bag.attrs["mpp"], bag.attrs["tile_size_level0"]) == (0.5, 128)
        named = {"format_version", "slide_checksum", "mpp_source", "weights_sha256", "precision"}
        assert named | {"encoder"} <= set(bag.attrs)
    assert (first_run.study / "reports/slides/internal-1.jpg").exists()


def test_a_run_uses_nothing_but_loopback(first_run):
    program("strace")
    used = re.findall(r'inet_(?:addr|pton)\((?:AF_INET6, )?"([^"]+)"', first_run.trace.read_text())
    addresses = {ipaddress.ip_address(text.removeprefix("::ffff:")) for text in used}
    assert addresses, "Ray's own traffic should have been seen."
    assert [address for address in addresses if not address.is_loopback] == []
    assert "htons(53)" not in first_run.trace.read_text()


def test_a_second_run_repeats_no_work_and_loads_no_heavy_library(study):
    opened(study).run()  # The copy's MLflow store has yet to be read.
    before = times_of(study, "data/features/*/*.h5", "trials/*/*", "reports/**/*", "mlflow.db")
    printed = slidegate("run", study, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "Training: up to date" in printed.err
    assert (
        times_of(study, "data/features/*/*.h5", "trials/*/*", "reports/**/*", "mlflow.db") == before
    )
    assert len(runs_of(study)) == 3
    assert re.search(r"external: codel auroc ≥ 0.55.*Verdict: pass.* ui ", printed.out, re.DOTALL)
    imported = set(
        re.findall(r"\| +(\w+)$", printed.err + (study / "slidegate.log").read_text(), re.M)
    )
    assert "pandas" in imported
    assert not imported & {
        "torch",
        "ray",
        "mlflow",
        "dvc",
        "great_expectations",
        "kfp",
        "matplotlib",
    }


def test_one_changed_label_retrains_on_two_workers_that_agree_and_embeds_nothing(
    study, ray_address
):
    table, bags = study / "internal.csv", bag_times(study)
    table.write_text(
        table.read_text().replace("003-A,Mutant,non-codel,0", "003-A,Mutant,non-codel,-2")
    )
    before = set(study.glob("trials/*/result.json"))
    assert opened(study, compute__workers=2).step("train").trained == 1
    assert bag_times(study) == bags
    (result,) = set(study.glob("trials/*/result.json")) - before
    first, second = json.loads(result.read_text())["worker_checksums"]
    assert first == second

    # The champion's verdict was about other labels.
    with pytest.raises(NotPassedError, match="data version changed"):
        opened(study).promote(version=1)


def test_shuffled_labels_exit_3_and_leave_the_champion(study, ray_address):
    table = pd.read_csv(study / "internal.csv")
    labels = table.drop(columns="Slide ID").groupby("Patient ID").first()
    shuffled = labels.sample(frac=1, random_state=1).set_axis(labels.index)
    table[["Patient ID", "Slide ID"]].join(shuffled, on="Patient ID").to_csv(study / "internal.csv")
    assert open_study(study).run().exit_code == 3
    assert champion_of(study) == 1
    assert len(registry(study).search_model_versions()) == 1


def test_under_manual_promotion_a_pass_waits_for_the_command_that_is_printed(study):
    registry(study).delete_registered_model_alias("small", "champion")
    printed = slidegate("run", study, promotion="manual", evaluation__max_failed_share=0.2).out
    assert registry(study).get_registered_model("small").aliases == {}
    with pytest.raises(NotPassedError, match="rules changed"):
        opened(study).promote()
    subprocess.run(re.search("To make it the champion: (.*)", printed)[1], shell=True, check=True)
    assert champion_of(study) == 1
