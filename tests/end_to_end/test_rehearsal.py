"""`submit --local` runs the compiled Kubeflow pipeline, and ends where `run` does."""

import shutil

import pytest

from tests.support.studies import champion_of, dvc_status, replace_in, slidegate


@pytest.mark.long
def test_it_gives_the_verdict_and_the_data_version_of_run(first_run, tmp_path):
    study = tmp_path / "my python3 study"
    study.mkdir()
    for name in ("study.yaml", "internal.csv", "external.csv"):
        shutil.copy(first_run.study / name, study)
    result = slidegate("submit", study, "--local", "--json").json
    assert result["gate"]["verdict"] == first_run.result["gate"]["verdict"]
    assert result["sweep"]["data_version"] == first_run.result["sweep"]["data_version"]
    assert champion_of(study) == 1
    assert dvc_status(study) == dvc_status(first_run.study) == {}
    assert "Everything is up to date" in slidegate("run", study, "--dry-run").out

    labels = (study / "data/labels.csv").read_bytes()
    replace_in(study / "internal.csv", "002-A,Mutant", "002-A,Mutnat")
    assert "'Mutnat' under 'IDH status'" in slidegate("submit", study, "--local", expect=2).out
    slidegate("restore", study, "--run", result["sweep"]["run_id"])
    assert (study / "data/labels.csv").read_bytes() == labels
