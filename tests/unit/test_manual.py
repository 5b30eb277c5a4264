import re
import shlex

import pytest
import typer.main
import yaml

from slidegate.cli.main import app
from slidegate.study.schema import Study
from tests.support.manual import PAGES, ROOT, blocks, commands
from tools.study_reference import reference

PROGRAM = typer.main.get_command(app)


def test_the_study_reference_is_that_of_the_schema():
    assert (ROOT / "docs/study.md").read_text() == reference(), "Run `make docs`."


@pytest.mark.parametrize("command", commands())
def test_every_command_in_the_manual_is_understood(command):
    name, *words = shlex.split(command)
    assert PROGRAM.commands[name].make_context(name, words).params


def test_every_command_is_in_the_manual():
    table = (ROOT / "docs/commands.md").read_text()
    assert [name for name in PROGRAM.commands if not re.search(f"`{name}[ `]", table)] == []


def test_every_whole_study_in_the_manual_is_valid():
    studies = [yaml.safe_load(block) for block in blocks("yaml") if block.startswith("name:")]
    assert len([Study.model_validate(study) for study in studies]) >= 2


def test_the_example_of_bags_in_memory_learns():
    (example,) = blocks("python", [ROOT / "docs/lmp1.md"])
    exec(example, names := {})
    assert (names["fitted"].predict(names["bags"]) == names["labels"]).mean() > 0.9


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
