"""Keeps every attempt at the gate twice: with its sweep in MLflow, and in the study's folder.

MLflow lets colleagues and clusters see each other's attempts. The folder outlives a lost database.
"""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import ATTEMPT, Run
from slidegate.evaluation.attempts import Attempt, attempt_id, patients_of
from slidegate.evaluation.history import History
from slidegate.runtime.files import write_text
from slidegate.steps.context import Context
from slidegate.steps.results import AuditResult, Sweep
from slidegate.steps.sweep.ensembles import Ensemble
from slidegate.steps.sweep.old_attempts import rebuilt_attempt, scored_by_first_release

_TASKS = "tasks"
_FILES = "[0-9]*T*.json"
_ABOUT_THE_VERDICT = {"verdict", "predictions", "accepted"}


def attempt_of(sweep: Sweep, candidate: Ensemble, context: Context) -> Attempt:
    """Describe the present attempt, as yet without a verdict."""
    study, slides = context.study, candidate.slides
    return Attempt(
        id=_new_id(),
        study=study.name,
        run_id=sweep.run_id,
        candidate=sweep.candidate,
        model=sweep.model_key,
        scored=sorted(set(sweep.models.values())),
        rules=study.gate,
        max_failed_share=study.evaluation.max_failed_share,
        exclusions=AuditResult.read(context.workspace).audit.decisions,
        patients=patients_of(slides[slides["cohort"].isin(study.named("external"))]),
    )


class Ledger:
    """A study's attempts. Without a `folder`, they are only read from MLflow and written there."""

    def __init__(self, store: Store, folder: Path | None) -> None:
        self._store, self._folder = store, folder
        self.unreadable: set[str] = set()
        """The ids of attempts that are known to have been made, and whose record is damaged."""
        self._own: dict[str, Attempt] = {}
        for path in folder.glob(_FILES) if folder else []:
            self._take(path.stem, path.read_text(encoding="utf-8", errors="replace"))
        for run in store.tracked().sweeps:
            for name in set(run.attempts) - self._own.keys():
                self._take(name, store.text_of(run.id, _artifact(name)), mirror=True)
            if scored_by_first_release(run):
                self._take_from_first_release(run)

    def history(self, now: Attempt, tasks: list[str]) -> History:
        """Add other studies' attempts at any of these tasks, in case they met the same patients."""
        others = []
        for run in self._store.sweeps_of_all_studies():
            if set(tasks) & set(run.tags.get(_TASKS, "").split()):
                for name in set(run.attempts) - self._own.keys():
                    with suppress(ValueError):
                        text = self._store.text_of(run.id, _artifact(name))
                        others.append(Attempt.model_validate_json(text))
        return History(now, list(self._own.values()), others)

    def add(self, attempt: Attempt, tasks: list[str]) -> str:
        """Keep the attempt, unless it only repeats the last one. Returns the id of its record."""
        if not attempt.patients:
            return ""
        ignored = {"id"} | (set() if attempt.verdict else _ABOUT_THE_VERDICT)
        last = self._own[max(self._own)] if self._own else None
        if last and last.model_dump(exclude=ignored) == attempt.model_dump(exclude=ignored):
            attempt = last
        self._keep(attempt, {_TASKS: " ".join(tasks)})
        return attempt.id

    def accept(self, name: str, reason: str) -> None:
        """Note that a person has promoted the pass of this id, which settles what it waited for."""
        if attempt := self._own.get(name):
            self._keep(attempt.model_copy(update={"id": _new_id(), "accepted": reason}), {})

    def _keep(self, attempt: Attempt, tags: Mapping[str, str]) -> None:
        text = attempt.model_dump_json()
        self._take(attempt.id, text, mirror=True)
        run = self._store.tracked().sweep(attempt.run_id)
        if run and not run.deleted and attempt.id not in run.attempts:
            self._store.log_text(run.id, _artifact(attempt.id), text)
            self._store.set_tags(run.id, {**tags, ATTEMPT + attempt.id: attempt.outcome})

    def _take(self, name: str, text: str, *, mirror: bool = False) -> None:
        try:
            self._own[name] = Attempt.model_validate_json(text)
        except ValueError:
            self.unreadable.add(name)
            return
        self.unreadable.discard(name)
        if mirror and self._folder:
            write_text(self._folder / f"{name}.json", text)

    def _take_from_first_release(self, run: Run) -> None:
        if (
            name := attempt_id(datetime.fromisoformat(run.tags["requested"]), run.id)
        ) not in self._own:
            try:
                self._take(
                    name, rebuilt_attempt(name, run, self._store).model_dump_json(), mirror=True
                )
            except (ValueError, LookupError):
                self.unreadable.add(name)


def _artifact(name: str) -> str:
    return f"attempts/{name}.json"


def _new_id() -> str:
    return attempt_id(datetime.now(UTC), uuid.uuid4().hex)
