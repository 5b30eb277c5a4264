import re

import pytest

from slidegate.errors import InputError
from slidegate.study.cluster import load_cluster
from slidegate.study.loading import load_study
from slidegate.study.schema import Study
from slidegate.study.setup import PRESETS, protect_users_files
from slidegate.study.workspace import Workspace
from slidegate.study.yaml_text import parse_yaml

STUDY = """\
name: s
labels: who2021-glioma
cohorts:
  a: &first {role: internal, table: t.csv, slides: slides, keep: {site: [06, no, 1e3]}}
  b: {<<: *first, role: external}
"""


@pytest.fixture
def load(tmp_path):
    def load(more="", *overrides):
        (tmp_path / "study.yaml").write_text(STUDY + more)
        return load_study(tmp_path / "study.yaml", overrides)

    return load


def test_values_stay_as_typed_and_anchors_are_followed(load):
    assert load().cohorts["b"].keep == {"site": ["06", "no", "1e3"]}


def test_an_anchor_may_itself_merge_and_override():
    text = "a: {b: {c: &c {<<: {x: 1}, x: 2}}}\nd: {<<: *c}"
    assert parse_yaml(text, "text") == {"a": {"b": {"c": {"x": "2"}}}, "d": {"x": "2"}}


def test_a_section_with_everything_commented_out_is_absent(load):
    assert load("gate:\n#  - {}\ntraining:\nablations:\n") == load()


def test_overrides_reach_shorthands_lists_and_defaults(load):
    study = load(
        "tiles: {mpp: [0.5, 1]}",
        "tiles.mpp.0=0.25",
        "training.patience=null",
        "training.learning_rate=1e-3",
        "labels.tasks.idh.weight=2",
        "cohorts.a.table.sheet=2021",
    )
    assert study.tiles.mpp == [0.25, 1]
    assert (study.training.patience, study.training.learning_rate) == (None, 0.001)
    assert (study.labels.tasks["idh"].weight, len(study.labels.tasks)) == (2, 5)
    assert (study.cohorts["a"].table.path, study.cohorts["a"].table.sheet) == ("t.csv", "2021")


def test_an_override_leaves_the_other_users_of_an_anchor_alone(load):
    cohorts = load("", "cohorts.a.keep.site=07").cohorts
    assert (cohorts["a"].keep["site"][0], cohorts["b"].keep["site"][0]) == ("07", "06")


@pytest.mark.parametrize(
    ("more", "override", "message"),
    [
        ("trainig: {}", None, "unknown key 'trainig'. Did you mean 'training'?"),
        ("name: t", None, "line 6: not valid YAML: the key 'name' appears twice"),
        ("remote: {a}*", None, "'single quotes'"),
        ("remote:\u00a0x", None, "Line 6 holds a no-break space"),
        ("ablations: papr", None, "Did you mean 'paper'?"),
        ("ablations: [paper, paper]", None, "two ablations are named"),
        ("ablations: {x: {model.widht: 64}}", None, "ablations.x: model: unknown key 'widht'"),
        ("ablations: paper", "ablations.x.model.width=64", "'ablations' is 'paper'"),
        ("", "cohorts.a.slids=x", "cohorts.a: unknown key 'slids'. Did you mean 'slides'?"),
        ("", "training.seed", "write it as key=value"),
        ("", "training.seed=one", "training.seed: Input should be a valid integer"),
        ("", "tiles.mpp.0=1", "Set it as a whole"),
        ("", "cohorts.a.keep.site.3=x", "'site' has 3 entries"),
        ("", "cohorts.a.values.cdkn=gistik", "Did you mean 'gistic'?"),
        ("", "cohorts.a.match=H*", "exactly one {column}"),
        ("", "cohorts.a.match={pattern: '{x}', table: m.csv}", "either 'pattern' or 'table'"),
        ("", "cohorts.a.table.url=http://127.0.0.1/t", "'url' needs a 'sha256'"),
        ("", "labels=who2021", "Did you mean 'who2021-glioma'?"),
        ("", "labels.skip=idj", "Did you mean 'idh'?"),
        ("", "labels.tasks.idh.values.mutnt=x", "Did you mean 'mutant'?"),
        ("", "labels.tasks.site.classes=[a, b]", "'site' cannot name a task"),
        ("", "labels.tasks.idh_mutant.classes=[a, b]", "'idh_mutant' cannot name a task"),
        ("", "labels.tasks.x.classes=[a, unknown]", "none be 'unknown'"),
    ],
)
def test_a_mistake_is_named(load, more, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(more, *filter(None, [override]))


def multiplying(entry):
    levels = [f"  a{n}: &a{n} " + entry.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 13)]
    return "\n".join(["x:", "  a0: &a0 {k: v}", *levels])


ENDLESS = {
    "lists": ("x: " + "[" * 2000 + "]" * 2000, "nested more than 32"),
    "mappings": ("x: " + "{a: " * 2000 + "}" * 2000, "nested more than 32"),
    "dashes": ("x:\n" + "- " * 2000 + "a", "nested more than 32"),
    "chain of aliases": (
        "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)),
        "nested more than 32",
    ),
    "alias in itself": ("ablations: &a {x: *a}", r"\*a stands inside what it refers to"),
    "merge of itself": ("x: &a {<<: *a}", r"\*a stands inside"),
    "multiplying aliases": (multiplying("[{}]"), "more than 500,000 values"),
    "multiplying merges": (multiplying("{{<<: [{}]}}"), "more than 500,000 values"),
    "huge": ("#" * 3_000_000, "larger than 2 MB"),
    "control character": ("\nx: \x07", "line . holds an invisible control character"),
}


@pytest.mark.parametrize(("text", "message"), ENDLESS.values(), ids=ENDLESS)
def test_yaml_that_cannot_be_read_is_refused_wherever_it_is_given(load, tmp_path, text, message):
    with pytest.raises(InputError, match=rf"study\.yaml.*{message}"):
        load(text)
    with pytest.raises(InputError, match=f"--set gate.*{message}"):
        load("", f"gate={text}")
    (tmp_path / "cluster.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"cluster\.yaml.*{message}"):
        load_cluster(tmp_path / "cluster.yaml")


def test_a_key_with_thousands_of_dots_is_refused(load):
    key = "model" + ".a" * 5000
    with pytest.raises(InputError, match="at most 32 parts") as refusal:
        load("", f"{key}=1")
    assert len(str(refusal.value)) < 200
    with pytest.raises(InputError, match="at most 32 parts"):
        load(f"ablations: {{x: {{? {key} : 1}}}}")


def test_a_tagged_value_stays_text():
    assert parse_yaml("[!!int 06, !!int x, !!timestamp y]", "text") == ["06", "x", "y"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_study_saved_by_notepad_is_read(tmp_path, encoding):
    text = STUDY.replace("06", "Zürich – Süd").replace("\n", "\r\n")
    (tmp_path / "study.yaml").write_bytes(text.encode(encoding))
    assert load_study(tmp_path / "study.yaml").cohorts["a"].keep["site"][0] == "Zürich – Süd"


def test_an_ablation_changes_only_what_it_names(load):
    variants = load(
        "model: {width: 64}\nablations: [baselines, {x: {model: {fusion: add}}, y: {tiles.mpp: 1}}]"
    ).variants()
    assert (variants["x"].model.fusion, variants["x"].model.width) == ("add", 64)
    assert (variants["y"].tiles.mpp, variants["y"].model) == ([1], variants["full"].model)
    assert len(variants) > 3


@pytest.mark.parametrize("preset", PRESETS)
def test_a_study_comes_back_from_params_json_unchanged(preset):
    study = load_study(PRESETS[preset], ["ablations=baselines", "training.patience=null"])
    again = Study.model_validate_json(study.model_dump_json())
    assert (again, again.variants()) == (study, study.variants())


@pytest.mark.parametrize(
    "override", ["cohorts.a.table=data/labels.csv", "cohorts.a.slides=data/tables/x"]
)
def test_inputs_may_not_lie_where_results_go(load, tmp_path, override):
    with pytest.raises(InputError, match="writes its own results"):
        protect_users_files(load("", override), Workspace.at(tmp_path))


def test_a_file_in_the_place_of_a_result_is_the_users_until_a_stage_has_run(load, tmp_path):
    workspace = Workspace.at(tmp_path)
    workspace.data.mkdir()
    workspace.splits.write_text("mine")
    with pytest.raises(InputError, match=r"splits\.csv"):
        protect_users_files(load(), workspace)
    (tmp_path / "dvc.lock").touch()
    protect_users_files(load(), workspace)
