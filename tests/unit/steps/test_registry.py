"""Promotion in a real MLflow store, on runs that are made by hand."""

import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slidegate.backends.mlflow import registry as backend
from slidegate.backends.mlflow.store import open_store
from slidegate.backends.mlflow.tracked import read_tracked
from slidegate.errors import InputError, NotPassedError, SlidegateError
from slidegate.runtime.files import write_text
from slidegate.steps import keys
from slidegate.steps.release import promote as steps
from slidegate.steps.release.descriptions import MODEL_CARD
from slidegate.steps.release.versions import record_version
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

RULE = {"cohort": "b", "task": "lmp1", "metric": "auroc", "at_least": 0.7}
COHORT = {"role": "external", "table": "t.csv", "slides": "slides"}
STUDY = Study.model_validate(
    {"name": "s", "labels": "lmp1", "cohorts": {"b": COHORT}, "gate": [RULE]}
)


def empty_model(_, target):
    for name in ("MLmodel", "artifacts/model/model.json"):
        write_text(target / name, "")


class Lab:
    def __init__(self, workspace, store):
        self.workspace, self.store, self.registry = workspace, store, store.registry

    def judged(self, verdict="pass", **changes):
        """What the gate leaves. Returns the run."""
        champion = self.registry.champion()
        tags = {
            "kind": "sweep",
            "requested": str(time.time()),
            "weights": uuid.uuid4().hex,
            "verdict": verdict,
        }
        tags |= {"data_version": "d", "slide_attributes": "a", "rules": keys.rules(STUDY)}
        tags |= {"challenged": str(champion.number) if champion else "none"} | changes
        run = self.store.create_run("sweep", tags=tags, params={}, datasets={})
        card = self.workspace.folder / MODEL_CARD
        card.write_text(f"# Card\n\nRun {run}.\n\n## Verdict: {verdict}\n\n## Data\n\nTables.")
        self.store.log_files(run, [card])
        model = self.store.log_model(run, card, empty_model)
        self.store.set_tags(run, {"model_uri": model})
        if verdict == "pass":
            record_version(self.store, run)
        return run

    def promote(self, study=STUDY, **options):
        return steps.promote(study, self.workspace, submitted=True, **options)

    def force(self, reason="Why not", **options):
        return self.promote(reason=reason, force=True, **options)

    def register_by_hand(self, run):
        """As MLflow's button "Register model" does."""
        source = self.store.get_run(run).tags["model_uri"]
        return int(self.store._client.create_model_version("s", source, run).version)

    def rollback(self):
        return steps.rollback(STUDY, self.workspace)

    @property
    def champion(self):
        return self.registry.champion().number


@pytest.fixture(scope="module")
def with_a_champion(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("first"))
    with open_store(STUDY, workspace) as store:
        lab = Lab(workspace, store)
        lab.judged()
        lab.promote()
    return workspace.folder


@pytest.fixture
def lab(with_a_champion, tmp_path):
    workspace = Workspace(shutil.copytree(with_a_champion, tmp_path / "study"))
    with open_store(STUDY, workspace) as store:
        yield Lab(workspace, store)


def history(version):
    return [event for key, event in sorted(version.tags.items()) if key.startswith("history.")]


def test_a_verdict_lapses_with_the_data_the_rules_or_the_champion(lab):
    lab.judged()
    stricter = Study.model_validate(STUDY.model_dump() | {"gate": [RULE | {"at_least": 0.8}]})
    with pytest.raises(NotPassedError, match="rules changed"):
        lab.promote(stricter, version=2)
    lab.judged(data_version="newer")
    with pytest.raises(NotPassedError, match="data version changed"):
        lab.promote(version=2)
    lab.judged(challenged="none")
    with pytest.raises(NotPassedError, match="not been compared with the champion, version 1"):
        lab.promote(version=4)
    assert lab.champion == 1
    assert lab.promote(version=2).previous == 1


def test_forcing_registers_a_failed_model_and_is_recorded(lab):
    run = lab.judged("fail")
    with pytest.raises(NotPassedError, match="its verdict is fail"):
        lab.promote(run_id=run)
    with pytest.raises(InputError, match="Give the reason"):
        lab.force(" ", run_id=run)
    with pytest.raises(NotPassedError, match="its verdict is fail"):
        lab.promote(run_id=run, reason="A reason alone overrides nothing.")
    assert len(lab.registry.versions()) == 1
    assert "verdict is fail" in lab.force("The labels were wrong.", run_id=run).overridden
    champion = lab.registry.champion()
    assert (champion.number, champion.tags["verdict"]) == (2, "fail")
    assert champion.tags["forced"].startswith("The labels were wrong.")
    assert "forced in place of 1: The labels were wrong." in history(champion)[0]
    assert champion.description.startswith("**Promoted by force.**")
    assert "Verdict: fail" in champion.description


def test_another_studys_run_cannot_be_forced_in(lab):
    with open_store(STUDY, lab.workspace, "other") as other:
        run = Lab(lab.workspace, other).judged()
    with pytest.raises(InputError, match="is not a sweep of 's'"):
        lab.force(run_id=run)


def test_a_model_whose_files_are_gone_is_not_promoted(lab):
    uri = lab.store.get_run(lab.judged()).tags["model_uri"]
    shutil.rmtree(lab.store.local_folder(uri) / "artifacts/artifacts")
    with pytest.raises(InputError, match="its files are gone"):
        lab.force()
    lab.judged()
    lab.promote()
    shutil.rmtree(lab.store.local_folder(lab.registry.versions()[-1].source))
    with pytest.raises(InputError, match="Version 1 cannot be used"):
        lab.rollback()


def test_rollback_walks_back_through_the_champions(lab):
    for _ in range(2):
        lab.judged()
        lab.promote()
    lab.promote()  # Again, which must not make version 3 its own predecessor.
    assert [lab.rollback().version, lab.rollback().version, lab.champion] == [2, 1, 1]
    with pytest.raises(InputError, match="replaced no other"):
        lab.rollback()
    events = [event.partition(": ")[2] for event in history(lab.registry.versions()[1])]
    assert events == ["promoted in place of 1", "restored in place of 3", "rolled back to 1"]


@pytest.mark.long
def test_any_sequence_of_promotions_is_undone_in_order(lab):
    for _ in range(3):
        lab.judged()

    @settings(max_examples=8)
    @given(st.lists(st.sampled_from([1, 2, 3, 4, "back"]), min_size=3, max_size=7))
    def check(moves):
        champions = [1]
        for move in moves:
            if move != "back":
                assert lab.force(version=move).previous == champions[-1]
                champions += [move] * (move != champions[-1])
            elif len(champions) > 1:
                assert lab.rollback().previous == champions.pop()
            assert lab.champion == champions[-1]
        assert [lab.rollback().version for _ in champions[1:]] == champions[-2::-1]
        with pytest.raises(InputError, match="replaced no other"):
            lab.rollback()

    check()


def test_rolling_back_to_a_version_that_failed_warns(lab):
    lab.force(run_id=lab.judged("fail"))
    lab.judged()
    lab.promote()
    assert lab.rollback().warnings == ["Version 2 has not passed the gate: its verdict is fail."]
    assert lab.rollback().warnings == []


def test_an_alias_that_was_moved_by_hand_is_rolled_back_like_a_promotion(lab):
    lab.judged()
    lab.store._client.set_registered_model_alias("s", "champion", "2")
    assert lab.rollback().version == 1


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_killed_promotion_is_recorded_only_if_the_alias_moved(lab, monkeypatch, has_moved):
    lab.judged()
    client = type(lab.store._client)
    move = client.set_registered_model_alias

    def killed(*arguments):
        if has_moved:
            move(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(client, "set_registered_model_alias", killed)
        with pytest.raises(KeyboardInterrupt):
            lab.promote()
    assert history(lab.registry.versions()[0]) == []
    lab.promote(version=lab.champion)
    assert len(history(lab.registry.versions()[0])) == has_moved
    assert lab.store.tracked().succession() == ([2, 1] if has_moved else [1])


def test_a_persons_notes_outlast_a_new_verdict_and_a_forced_promotion(lab):
    lab.judged(weights="same")
    written = lab.registry.versions()[0].description
    lab.registry.describe(
        2, f"Checked by our pathologist.\n{written}\n\n- Weak on frozen sections."
    )
    lab.registry.tag(2, {"ticket": "17"})
    run = lab.judged("fail", weights="same")
    record_version(lab.store, run)
    lab.force(version=2)
    version = lab.registry.champion()
    assert version.description.startswith("**Promoted by force.**")
    for text in ("Checked by our pathologist.", "- Weak on frozen sections.", "Verdict:", "Run "):
        assert version.description.count(text) == 1
    assert f"Run {run}" in version.description
    assert version.tags["ticket"] == "17"
    assert "" not in version.tags.values()


def test_a_version_that_was_registered_by_hand_is_judged_as_itself(lab):
    failed = lab.register_by_hand(lab.judged("fail"))
    twin = lab.register_by_hand(lab.judged())
    assert (failed, twin) == (2, 4)
    with pytest.raises(NotPassedError, match="Version 2 has not passed the gate: its verdict is f"):
        lab.promote(version=failed)
    assert lab.promote(version=twin).version == lab.champion == twin
    assert lab.force(version=failed).version == lab.champion == failed
    assert len(lab.registry.versions()) == 4


def test_an_empty_run_id_promotes_nothing(lab):
    lab.judged()
    with pytest.raises(InputError, match="id is empty"):
        lab.promote(run_id="")
    assert lab.champion == 1


def test_one_model_is_one_version_however_many_sweeps_choose_it(lab):
    for _ in range(2):
        run = lab.judged(weights="same")
        lab.promote()
    assert [version.number for version in lab.registry.versions()] == [2, 1]
    assert lab.registry.champion().tags["judged_in"] == run
    assert lab.rollback().version == 1
    run = lab.judged(weights="same")
    assert lab.store.tracked().was_rolled_back("same")
    assert lab.promote(run_id=run).version == 2
    assert not lab.store.tracked().was_rolled_back("same")


def test_what_is_remembered_of_the_store_lapses_with_any_change(lab):
    assert read_tracked(STUDY, lab.workspace) == read_tracked(STUDY, lab.workspace)
    for value in "abc":
        lab.registry.tag(1, {"note": value})
        assert read_tracked(STUDY, lab.workspace).champion.tags["note"] == value


def test_a_study_that_shares_anothers_store_keeps_its_files(lab, tmp_path):
    uri = f"sqlite:///{lab.workspace.folder / 'mlflow.db'}"
    guest = STUDY.model_copy(update={"name": "guest", "mlflow": uri})
    with open_store(guest, Workspace(tmp_path)) as store:
        run = Lab(Workspace(tmp_path), store).judged()
    with open_store(STUDY, lab.workspace) as store:
        assert store.download(run, MODEL_CARD, tmp_path / "copy").exists()


def test_a_model_is_found_wherever_its_experiment_keeps_its_files(lab, tmp_path):
    lab.store._client.create_experiment("placed", (tmp_path / "elsewhere").as_uri())
    placed = STUDY.model_copy(update={"name": "placed"})
    with open_store(placed, lab.workspace) as store:
        Lab(lab.workspace, store).judged()
    assert lab.promote(placed).version == 1


def test_of_several_promotions_at_once_one_wins(lab, monkeypatch):
    for _ in range(3):
        lab.judged()
    promotion = steps.promotion
    # Between the check and the move, where a rival would slip in.
    monkeypatch.setattr(steps, "promotion", lambda *a: time.sleep(0.5) or promotion(*a))

    def attempt(version):
        try:
            return lab.promote(version=version).version
        except NotPassedError:
            return None

    with ThreadPoolExecutor(3) as pool:
        winners = list(filter(None, pool.map(attempt, [2, 3, 4])))
    assert winners == [lab.champion]
    assert [own.number for own in lab.registry.versions() if history(own)] == [lab.champion, 1]
    assert not lab.registry._flags()


def test_a_lock_that_was_left_behind_is_taken_over_and_its_holder_stopped(lab, monkeypatch):
    monkeypatch.setattr(backend, "_SECONDS_UNTIL_ABANDONED", 0.3)
    lab.judged()
    with lab.registry.locked() as stalled_crown:
        assert lab.promote(version=2).version == 2
        with pytest.raises(SlidegateError, match="another command took over"):
            stalled_crown(1)
    assert lab.champion == 2


def test_a_database_that_was_put_back_from_a_copy_is_read_afresh(lab, tmp_path):
    database = lab.workspace.folder / "mlflow.db"
    backup = shutil.copy(database, tmp_path / "backup.db")
    lab.judged()
    assert lab.promote().version == 2
    backup.replace(database)
    with open_store(STUDY, lab.workspace) as store:
        assert [version.number for version in store.registry.versions()] == [1]


def test_a_moved_study_keeps_its_files(lab, tmp_path):
    moved = Workspace(lab.workspace.folder.rename(tmp_path / "moved here"))
    with open_store(STUDY, moved) as store:
        champion = store.registry.champion()
        assert store.download(champion.run_id, MODEL_CARD, tmp_path).exists()
        Lab(moved, store).judged()
    assert not lab.workspace.folder.exists()
