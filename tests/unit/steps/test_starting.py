import pandas as pd
import pytest
import torch

from slidegate.cohorts.likely_labels import likely_labels
from slidegate.errors import InputError
from slidegate.features.imports import Provenance
from slidegate.steps.data.starting import Start, start_study
from tests.support.tables import small_study

HEADER = 'Case no.;File;Sex;Age;"HER2: status #";Site;Stage\n'
ROWS = [
    f"P{n};s{n};{'FM'[n % 2]};{40 + n};HER2{'+-'[n // 2 % 2]};{'AB'[n // 12]};{n % 3 + 9}\n"
    for n in range(24)
]


def started(folder, **given):
    study = small_study(folder / "my study")
    (folder / "t.csv").write_text("Our cases\n" + HEADER + "".join(ROWS))
    for n in range(24):
        torch.save(torch.full((3, 4), n), folder / f"s{n}.pt")
    usual = {"labels": [], "hold_out": ["site=b"], "headers": {"patient_id": ["Case no."]}}
    usual["features"] = Provenance(encoder="uni", tile_um=128)
    return study, start_study(
        study.workspace, Start(table=folder / "t.csv", slides=folder, **usual | given)
    )


def test_the_study_validates_and_predicts_the_likeliest_label(tmp_path):
    study, result = started(tmp_path)
    assert result.notes[1] == "Other likely labels: Stage, Sex."
    audit = study.audit()
    assert not audit.errors
    classes = {"her2_status": {"her2_negative": 6, "her2_positive": 6, "unknown": 0}}
    assert [cohort.classes for cohort in audit.cohorts.values()] == [classes] * 2
    assert study.labels("her2_status")[:3] == ["her2_positive"] * 2 + ["her2_negative"]
    text = study.workspace.study_file.read_text()
    study.write("study.yaml", text.replace("# stage:", "stage:"))
    assert study.settings.labels.tasks["stage"].classes == ["9", "10", "11"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"headers": {}}, "no patient column.*--patient-column"),
        ({"labels": ["Age"]}, "'Age' cannot be a label"),
        ({"labels": ["Stages"]}, "Did you mean 'Stage'"),
        ({"hold_out": ["Site=C"]}, "It has A, B"),
        ({"features": Provenance()}, "--encoder NAME and --tile-um"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        started(tmp_path, **given)
    assert not (tmp_path / "my study").exists()


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        (["Mutated", "Not mutated"], ["not_mutated", "mutated"]),
        (["dMMR", "pMMR"], ["pmmr", "dmmr"]),
        (["N+", "N0", "n.d."], ["n0", "n_positive"]),
        (["ER-/PR+", "ER-/PR-"], ["er_negative_pr_negative", "er_negative_pr_positive"]),
        ([">1%", "<1%"], ["under_1", "over_1"]),
        (["4+3", "3+4"], ["3_plus_4", "4_plus_3"]),
        (["Süd", "阳性"], ["sud", "class_2"]),
    ],
)
def test_classes_are_named_as_they_read_with_the_negative_one_first(values, classes):
    cells = pd.DataFrame({"诊断": values * 4, "分级": values * 4}, dtype=str)
    found = likely_labels(cells, cells.index.to_series())
    assert [(label.task, list(label.classes)) for label in found] == [
        ("label_1", classes),
        ("label_2", classes),
    ]
