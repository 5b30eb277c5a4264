"""Small studies made from text, and their data stages run in process."""

import csv
from dataclasses import dataclass

import openpyxl
import yaml

from slidegate.backends.ray.session import RayOnDemand
from slidegate.cohorts.assembly import assemble
from slidegate.cohorts.findings import Audit
from slidegate.cohorts.manifest import Checksums
from slidegate.cohorts.tables import load_csv
from slidegate.errors import AuditError
from slidegate.runtime.progress import SILENT
from slidegate.steps.context import Context
from slidegate.steps.data.version import version_data
from slidegate.study.loading import load_study
from slidegate.study.setup import protect_users_files
from slidegate.study.workspace import Workspace


def cohort(table="t.csv", **keys):
    return {"role": "external", "table": table, "slides": "slides"} | keys


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, text in sheets.items():
        sheet = book.create_sheet(name)
        for row in csv.reader(text.splitlines()):
            sheet.append([int(c) if c.lstrip("-").isdigit() else c or None for c in row])
    book.save(path)


@dataclass
class SmallStudy:
    workspace: Workspace

    def write(self, name, text):
        path = self.workspace.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def make(self, table=None, slides=(), study=None, **keys):
        """One cohort, `a`, with these keys, unless `study` gives others. Slides hold their name."""
        if table is not None:
            self.write("t.csv", table)
        (self.workspace.folder / "slides").mkdir(exist_ok=True)
        for name in slides:
            self.write(f"slides/{name}", name)
        settings = {"name": "s", "labels": "who2021-glioma"}
        settings["cohorts"] = {"a": cohort(keys.pop("path", "t.csv"), **keys)}
        self.write("study.yaml", yaml.safe_dump(settings | (study or {}), sort_keys=False))
        return self

    @property
    def settings(self):
        return load_study(self.workspace.study_file)

    def context(self):
        checksums = Checksums(self.workspace.checksums)
        return Context(self.settings, self.workspace, SILENT, RayOnDemand(), checksums)

    def versioned(self):
        protect_users_files(self.settings, self.workspace)
        version_data(self.context())
        return self.workspace

    def assembly(self):
        """Labels and matches without the audit, which is much slower."""
        workspace = self.versioned()
        return assemble(self.settings, workspace, load_csv(workspace.listing))

    def labels(self, task):
        return list(self.assembly().labels[task])

    def matches(self):
        slides = self.assembly().slides
        return list(zip(slides["patient_id"], slides["path"], strict=True))

    def audit(self):
        from slidegate.steps.data.validate import validate

        self.versioned()
        try:
            validate(self.context())
            stopped = False
        except AuditError:
            stopped = True
        audit = Audit.model_validate_json(self.workspace.audit.read_bytes())
        assert stopped == bool(audit.errors)
        return audit


def small_study(folder):
    return SmallStudy(Workspace.at(folder))


def cases(audit, check):
    return [case for finding in audit.findings if finding.check == check for case in finding.cases]
