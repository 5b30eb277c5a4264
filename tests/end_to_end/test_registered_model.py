"""The registered model away from its study, as a server, and in a notebook."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

import h5py
import mlflow
import pandas as pd
import pytest
import requests

import slidegate
from slidegate.backends.mlflow.store import open_store
from slidegate.backends.pyfunc import mlflow_settings_kept, packaged_in
from slidegate.inference.card import Card
from slidegate.inference.serving import ROOT_VARIABLE
from slidegate.runtime.privacy import SWITCHES
from slidegate.steps.sweep.seen import completed
from slidegate.study.loading import load_study
from slidegate.study.workspace import Workspace
from tests.support.minio import free_port
from tests.support.programs import program, unavailable
from tests.support.studies import command, started, wait_until

TOLERANCE = 1e-3
ALONE = """
import importlib.util, json, sys
assert importlib.util.find_spec("slidegate") is None
import mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
model.predict(pandas.DataFrame({"slide": sys.argv[3:]})).to_csv(sys.argv[2], index=False)
"""


@pytest.fixture
def exported(first_run, tmp_path):
    (stored,) = first_run.study.glob("mlartifacts/models/*/artifacts")
    return Path(shutil.copytree(stored, tmp_path / "exported"))


@pytest.fixture
def slides(first_run):
    return sorted(first_run.slides.glob("external/*.svs"))[:6]


def assert_as_gated(table, first_run, count):
    gated = pd.read_csv(first_run.study / "reports/gate/predictions.csv", index_col="slide_id")
    table = table.set_index("slide_id")
    numbers = table.select_dtypes("number").columns.intersection(gated.columns)
    assert table[numbers].shape == (count, 16)
    expected = gated.loc[table.index, numbers].to_numpy()
    assert table[numbers].to_numpy() == pytest.approx(expected, abs=TOLERANCE)


def run_cut_off(arguments, hidden, home, **environment):
    """With no network, an empty home and Hugging Face cache, and these folders gone."""
    isolated = [program("unshare"), "--map-root-user", "--net", "--mount"]
    if subprocess.call([*isolated, "true"]):
        unavailable("namespaces are not allowed here")
    for folder in hidden:
        isolated += ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', folder]
    environment |= {"HOME": str(home), "HF_HOME": str(home / "empty")}
    subprocess.run([*isolated, *arguments], env=os.environ | environment, cwd=home, check=True)


def test_predict_gives_what_the_gate_saw_without_the_study(first_run, exported, slides, tmp_path):
    shutil.copy(first_run.study / "study.yaml", tmp_path)
    arguments = command("predict", tmp_path, *slides, "--model", exported, "--out", "out")
    run_cut_off(arguments, [first_run.study], tmp_path)
    assert_as_gated(pd.read_csv(tmp_path / "out/predictions.csv"), first_run, len(slides))


def test_the_model_predicts_where_our_package_is_not_installed(
    first_run, exported, slides, tmp_path
):
    # With -S, Python skips the file that links an editable install.
    arguments = [sys.executable, "-S", "-c", ALONE, exported, tmp_path / "out.csv", *slides]
    hidden = [first_run.study, Path(slidegate.__file__).parent]
    variables = {"PYTHONPATH": sysconfig.get_path("purelib"), ROOT_VARIABLE: str(first_run.slides)}
    run_cut_off(arguments, hidden, tmp_path, **variables)
    assert_as_gated(pd.read_csv(tmp_path / "out.csv"), first_run, len(slides))


def test_the_model_holds_no_id_no_pickle_and_no_path(first_run, exported):
    labels = pd.read_csv(first_run.study / "data/labels.csv")
    paths = [first_run.study.parent, Path(slidegate.__file__).parent, sys.prefix]
    secrets = {*labels["patient_id"], *map(str, paths), tempfile.gettempdir() + "/"}
    pattern = re.compile(b"|".join(re.escape(secret.encode()) for secret in secrets))
    files = [path for path in exported.rglob("*") if path.is_file()]
    assert {
        path.name: found[0] for path in files if (found := pattern.search(path.read_bytes()))
    } == {}
    stored = {path.suffix for path in files if not path.is_relative_to(exported / "code")}
    assert stored == {"", ".json", ".md", ".py", ".safetensors", ".txt", ".yaml"}
    assert not [path for path in files if path.suffix == ".pyc"]


def test_only_the_registry_can_test_a_private_id(first_run, exported):
    guesses = pd.read_csv(first_run.study / "data/splits.csv").query("part == 'train'")
    guesses, carried = guesses.assign(slide_checksum=""), Card.read(packaged_in(exported)).seen
    assert not carried.covers(guesses).any()
    workspace = Workspace.at(first_run.study)
    with mlflow_settings_kept(), open_store(load_study(workspace.study_file), workspace) as store:
        assert completed(carried, store).covers(guesses).all()


def test_every_file_obeys_the_umask(first_run):
    os.umask(umask := os.umask(0))
    shared = [p for p in first_run.study.rglob("*") if ".slidegate" not in p.parts]
    assert [p for p in shared if p.stat().st_mode & 0o044 != 0o044 & ~umask] == []


@pytest.mark.long
def test_the_python_api_leaves_the_environment_as_it_was(first_run, slides):
    script = (
        "import os, sys; before = dict(os.environ); from slidegate.api import open_study; "
        "model = open_study(sys.argv[1]).champion(); model.predict(sys.argv[2]); model.close(); "
        "print(*(name for name in os.environ if os.environ[name] != before.get(name)))"
    )
    plain = {name: value for name, value in os.environ.items() if name not in SWITCHES}
    arguments = [sys.executable, "-c", script, first_run.study, slides[0]]
    changed = set(subprocess.check_output(arguments, env=plain, text=True).split())
    assert not changed & {*SWITCHES, "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"}


def test_a_server_scores_slides_under_its_root_and_no_others(first_run, slides, tmp_path):
    port, root = free_port(), tmp_path / "root"
    root.mkdir()
    shutil.copy(slides[0], root)
    (root / "broken.svs").write_bytes(b"no slide")
    serve = ["models", "serve", "-m", "models:/small@champion", "--env-manager", "local"]
    environment = os.environ | {
        ROOT_VARIABLE: str(root),
        "PYTHONDONTWRITEBYTECODE": "1",  # It runs the stored model in place.
        "MLFLOW_TRACKING_URI": f"sqlite:///{first_run.study / 'mlflow.db'}",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }

    def ask(*names):
        records = [{"slide": str(name)} for name in names]
        url = f"http://127.0.0.1:{port}/invocations"
        return requests.post(url, json={"dataframe_records": records}, timeout=120)

    def answers():
        with suppress(requests.ConnectionError):
            return ask(slides[0].name, "broken.svs")

    arguments = [sys.executable, "-m", "mlflow", *serve, "--port", str(port)]
    with started(arguments, env=environment, cwd=tmp_path) as server:
        answer = wait_until(answers, server)
        refusal = ask(slides[1])
    scored, broken = json.loads(answer.text, parse_constant=pytest.fail)["predictions"]
    assert_as_gated(pd.DataFrame([scored]), first_run, 1)
    assert (broken["status"], broken["idh_mutant"]) == ("unreadable", None)
    assert refusal.status_code == 400
    assert "leads outside" in refusal.json()["message"]
    assert "Traceback" not in refusal.text


def test_the_examples_of_the_python_page_run(first_run, study, slides, tmp_path, monkeypatch):
    study.rename(tmp_path / "glioma")
    (tmp_path / "new-slides").mkdir()
    shutil.copy(slides[0], tmp_path / "new-slides/a.svs")
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    names, tracking = {}, mlflow.get_tracking_uri()
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)

    assert mlflow.get_tracking_uri() == tracking
    assert_as_gated(names["results"].slides.assign(slide_id=slides[0].stem), first_run, 1)
    assert (tmp_path / "results/heatmaps/a.html").exists()
    with h5py.File(next(first_run.study.glob(f"data/features/*/{slides[0].stem}.h5"))) as stored:
        assert (names["bag"].coords == stored["coords"][()]).all()
        assert names["bag"].features == pytest.approx(stored["features"][()], abs=0.02)
