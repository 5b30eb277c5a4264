import mlflow
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException

from slidegate.inference.serving import ROOT_VARIABLE


@pytest.fixture(scope="module")
def loaded(pyfunc):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(pyfunc / "code")  # MLflow does the same, but does not undo it.
        yield mlflow.pyfunc.load_model(str(pyfunc))


def ask(loaded, *names, **params):
    return loaded.predict(pd.DataFrame({"slide": list(map(str, names))}), params)


@pytest.fixture
def root(small, tmp_path, monkeypatch):
    small(tmp_path / "root/in.svs")
    small(tmp_path / "root-private/out.svs")
    (tmp_path / "alias").symlink_to("root")
    monkeypatch.setenv(ROOT_VARIABLE, str(tmp_path / "alias"))
    return tmp_path / "root"


def test_without_a_root_no_slide_is_read_whoever_serves_the_model(loaded, small, tmp_path):
    with pytest.raises(MlflowException, match=ROOT_VARIABLE):
        ask(loaded, small(tmp_path / "a.svs"))


def test_each_slide_gets_a_status(loaded, root):
    assert list(ask(loaded, "in.svs", "absent.svs")["status"]) == ["ok", "unreadable"]
    assert list(ask(loaded, "in.svs", mpp=8.0)["status"]) == ["too_coarse"]


def test_paths_and_links_that_stay_under_the_root_are_read(loaded, root):
    (root / "link.svs").symlink_to("in.svs")
    table = ask(loaded, "in.svs", root / "in.svs", "../root/in.svs", "link.svs")
    assert list(table["lesion"]) == ["present"] * 4
    assert list(table["slide_id"]) == ["in", "in", "in", "link"]


def test_whatever_leads_out_of_the_root_is_refused(loaded, root):
    outside = root.with_name("root-private")
    (root / "link.svs").symlink_to(outside / "out.svs")
    (root / "folder").symlink_to(outside)
    (root / "scan").symlink_to(outside)
    (root / "series").mkdir()
    (root / "series/2.dcm").symlink_to(outside / "out.svs")
    for name in ("scan.mrxs", "series/1.dcm"):
        (root / name).touch()
    names = [outside / "out.svs", outside / "absent.svs", "../root-private/out.svs", "link.svs"]
    names += ["folder/out.svs", "folder/../root-private/out.svs", "scan.mrxs", "series"]
    for name in [*names, "series/1.dcm"]:
        with pytest.raises(MlflowException, match="leads outside"):
            ask(loaded, "in.svs", name)
    with pytest.raises(MlflowException, match="leads outside"):
        loaded.predict(pd.DataFrame({"slide": ["in.svs"], "context": ["link.svs"]}))
    with pytest.raises(MlflowException, match="not a path"):
        ask(loaded, "in\0.svs")
