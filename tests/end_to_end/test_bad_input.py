import subprocess
import sys
from importlib.metadata import version

import pytest
from filelock import FileLock

from tests.support.studies import slidegate


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"trainnig__seed": 1}, "unknown key 'trainnig'. Did you mean 'training'?"),
        ({"cohorts__internal__table": "gone.csv"}, "gone.csv does not exist"),
        ({"cohorts__external__slides": "gone/"}, "Cohort 'external': there is no folder"),
        ({"compute__workers": 9999}, "compute.workers is 9999, but there are only"),
    ],
)
def test_one_clear_message_and_exit_2(study, overrides, message):
    printed = slidegate("run", study, expect=2, **overrides)
    (line,) = (line for line in printed.err.splitlines() if not line.startswith("✓"))
    assert message in line
    assert printed.out == ""


def test_a_label_error_stops_the_run_and_names_its_row(study):
    table = study / "internal.csv"
    table.write_text(table.read_text().replace("002-A,Mutant", "002-A,Mutnat"))
    printed = slidegate("run", study, expect=2)
    assert "internal.csv row 5: 'Mutnat' under 'IDH status'" in printed.out
    assert "Splitting" not in printed.err


def test_json_reports_errors_too(tmp_path):
    document = slidegate("validate", tmp_path, "--json", expect=2).json
    assert "There is no study" in document["error"]


def test_a_second_command_in_one_study_is_refused(study):
    with FileLock(study / ".slidegate/lock"):
        assert "Another command is working" in slidegate("validate", study, expect=1).err


def test_init_overwrites_nothing(tmp_path):
    slidegate("init", tmp_path, "--preset", "glioma-paper")
    written = (tmp_path / "study.yaml").read_text()
    assert "exists already" in slidegate("init", tmp_path, expect=2).err
    assert "holds other files" in slidegate("demo", tmp_path, expect=2).err
    assert (tmp_path / "study.yaml").read_text() == written


def test_help_imports_nothing_heavy():
    script = "import sys, slidegate.cli.main; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not imported & {"numpy", "pandas", "pydantic", "torch", "mlflow", "kfp"}
    assert "promote" in slidegate("--help").out
    assert slidegate("--version").out == f"slidegate {version('slidegate')}\n"
