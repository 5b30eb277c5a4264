import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from slidegate.cohorts.splits import split_patients
from slidegate.cohorts.tables import load_csv
from slidegate.errors import InputError
from slidegate.steps.data.split import split as split_step
from slidegate.study.learning import Split
from tests.support.tables import cohort

SPLITS = st.builds(
    Split,
    folds=st.integers(1, 4),
    by=st.sampled_from(["patient", "hospital"]),
    test=st.sampled_from([0, 0.1, 0.5]),
    validation=st.sampled_from([0.01, 0.15, 0.4]),
    seed=st.integers(0, 99),
)
# For each hospital, its patients' classes.
HOSPITALS = st.lists(st.text("aab", min_size=1, max_size=20), min_size=4, max_size=8)


def slides_of(hospitals):
    rows = [
        (f"P{h}-{p}", f"H{h}", label)
        for h, labels in enumerate(hospitals)
        for p, label in enumerate(labels)
        for _ in range(1 + p % 3)
    ]
    return pd.DataFrame(rows, columns=["patient_id", "hospital", "y"])


@given(HOSPITALS, SPLITS)
@example(["a" * 20, "a", "a", "a"], Split(folds=2, by="hospital"))
def test_nobody_is_on_two_sides_and_no_side_is_empty(hospitals, split):
    slides = slides_of(hospitals)
    table = split_patients(slides, ["y"], split)
    parts = {"train", "validation"} | ({"test"} if split.test or split.folds > 1 else set())
    everyone = sorted(set(slides["patient_id"]))
    assert table["fold"].nunique() == split.folds
    for _, fold in table.groupby("fold"):
        assert sorted(fold["patient_id"]) == everyone
        assert set(fold["part"]) == parts
        if split.by == "hospital":
            assert fold.merge(slides).groupby("hospital")["part"].nunique().max() == 1
    if split.folds > 1:
        assert sorted(table.loc[table["part"] == "test", "patient_id"]) == everyone


@given(HOSPITALS, SPLITS)
def test_row_order_does_not_matter(hospitals, split):
    slides = slides_of(hospitals)
    shuffled = slides.sample(frac=1, random_state=0).reset_index(drop=True)
    assert split_patients(shuffled, ["y"], split).equals(split_patients(slides, ["y"], split))


def test_the_seed_changes_the_split():
    slides = slides_of(["ab" * 30])
    first, second = (split_patients(slides, ["y"], Split(seed=seed)) for seed in (0, 1))
    assert not first.equals(second)


@pytest.mark.parametrize("split", [Split(folds=5), Split(test=0.2)])
def test_each_test_set_has_its_share_of_a_rare_class(split):
    slides = slides_of(["a" * 90 + "b" * 10])
    table = split_patients(slides, ["y"], split).merge(slides.drop_duplicates())
    for _, fold in table[table["part"] == "test"].groupby("fold"):
        assert fold["y"].value_counts().to_dict() == {"a": 18, "b": 2}


def test_a_split_that_cannot_be_made_says_why():
    slides, split = slides_of(["ab", "ab"]), Split(by="hospital")
    with pytest.raises(InputError, match=r"needs 3 hospitals.*there are 2"):
        split_patients(slides, ["y"], split)
    with pytest.raises(InputError, match=r"P0-0.* have none or several"):
        split_patients(slides.replace("H0", ""), ["y"], split)
    with pytest.raises(InputError, match="there are 0"):
        split_patients(slides.assign(y=""), ["y"], Split())


def test_only_internal_patients_with_a_label_and_a_slide_are_split(study):
    rows = [f"P{n},{'ab'[n % 2]}" for n in range(8)]
    study.write("u.csv", "patient,y\nX,a")
    settings = {
        "labels": {"tasks": {"y": {"classes": ["a", "b"]}}},
        "cohorts": {"a": cohort(role="internal"), "b": cohort("u.csv")},
    }
    files = [*(f"P{n}.svs" for n in range(7)), "U.svs", "X.svs"]
    study.make("\n".join(["patient,y", "U,", *rows]), files, settings).audit()
    split_step(study.context())
    assert list(load_csv(study.workspace.splits)["patient_id"]) == [f"P{n}" for n in range(7)]


@given(HOSPITALS, HOSPITALS, SPLITS, st.randoms())
def test_editing_labels_and_adding_patients_moves_nobody(first, more, split, random):
    before = slides_of(first)
    earlier = split_patients(before, ["y"], split)
    added = slides_of([*more, "ab"])
    after = pd.concat([before, added.assign(patient_id="new " + added["patient_id"])])
    relabelled = {patient: random.choice("ab") for patient in after["patient_id"]}
    later = split_patients(
        after.assign(y=after["patient_id"].map(relabelled)), ["y"], split, earlier
    )
    assert len(earlier.merge(later)) == len(earlier)
    assert set(later["patient_id"]) == set(after["patient_id"])
    if split.folds > 1:
        assert (later[later["part"] == "test"]["patient_id"].value_counts() == 1).all()
    if split.by == "hospital":
        parts = later.merge(after).groupby(["fold", "hospital"])["part"]
        assert (parts.nunique() == 1).all()
