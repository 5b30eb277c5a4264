"""Keeps every attempt at the gate twice: with its sweep in MLflow, and in the study's folder.

MLflow lets colleagues and clusters see each other's attempts. The folder outlives a lost database.
"""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import ATTEMPT, Run
from slidegate.evaluation.attempts import Attempt, attempt_id, patients_of
from slidegate.evaluation.history import History
from slidegate.runtime.files import write_text
from slidegate.steps.context import Context
from slidegate.steps.data.outlines import outline_files
from slidegate.steps.results import AuditResult, Sweep
from slidegate.steps.sweep.ensembles import Ensemble
from slidegate.steps.sweep.old_attempts import rebuilt_attempt, scored_by_first_release

_TASKS = "tasks"
_FILES = "[0-9]*T*.json"
_ABOUT_THE_VERDICT = {"verdict", "accepted"}


def attempt_of(sweep: Sweep, candidate: Ensemble, context: Context) -> Attempt:
    """Describe the present attempt, as yet without a verdict."""
    study, slides = context.study, candidate.slides
    drawn = {name: file.drawing for name, file in outline_files(context.workspace).items()}
    slides = slides.assign(outline=slides["slide_id"].map(lambda name: drawn.get(name, "")))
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

    @cached_property
    def _own(self) -> dict[str, Attempt]:
        return {name: attempt for name in self._sources if (attempt := self._read(name))}

    @cached_property
    def _sources(self) -> dict[str, Run | None]:
        """The id of each of the study's attempts, and the sweep that has a copy of it."""
        sources: dict[str, Run | None] = dict.fromkeys(
            path.stem for path in (self._folder.glob(_FILES) if self._folder else [])
        )
        for run in self._store.tracked().sweeps:
            sources |= dict.fromkeys(run.attempts, run)
            if scored_by_first_release(run):
                sources[attempt_id(datetime.fromisoformat(run.tags["requested"]), run.id)] = run
        return sources

    def history(self, now: Attempt, tasks: list[str]) -> History:
        """Add other studies' attempts at any of these tasks, in case they met the same patients."""
        others = []
        for run in self._store.sweeps_of_all_studies():
            if set(tasks) & set(run.tags.get(_TASKS, "").split()):
                for name in set(run.attempts) - self._sources.keys():
                    with suppress(ValueError):
                        text = self._store.text_of(run.id, _artifact(name))
                        others.append(Attempt.model_validate_json(text))
        return History(now, list(self._own.values()), others)

    def add(self, attempt: Attempt, tasks: list[str]) -> str:
        """Keep the attempt, unless it only repeats the last one. Returns the id of its record."""
        if not attempt.patients:
            return ""
        ignored = {"id", "predictions"} | (set() if attempt.verdict else _ABOUT_THE_VERDICT)
        last = self._read(max(self._sources)) if self._sources else None
        if last and last.model_dump(exclude=ignored) == attempt.model_dump(exclude=ignored):
            attempt = last
        self._keep(attempt, {_TASKS: " ".join(tasks)})
        return attempt.id

    def accept(self, name: str, reason: str) -> None:
        """Note that a person has promoted the pass of this id, which settles what it waited for."""
        if name in self._sources and (attempt := self._read(name)):
            self._keep(attempt.model_copy(update={"id": _new_id(), "accepted": reason}), {})

    def _keep(self, attempt: Attempt, tags: Mapping[str, str]) -> None:
        text = attempt.model_dump_json()
        self._mirror(attempt)
        run = self._store.tracked().sweep(attempt.run_id)
        if run and not run.deleted and attempt.id not in run.attempts:
            self._store.log_text(run.id, _artifact(attempt.id), text)
            self._store.set_tags(run.id, {**tags, ATTEMPT + attempt.id: attempt.outcome})

    def _read(self, name: str) -> Attempt | None:
        """Read the folder's record or, if that is lacking or damaged, MLflow's."""
        if self._folder:
            with suppress(FileNotFoundError, ValueError):
                return Attempt.model_validate_json((self._folder / f"{name}.json").read_bytes())
        if run := self._sources[name]:
            with suppress(ValueError, LookupError):
                if name not in run.attempts:
                    return self._mirror(rebuilt_attempt(name, run, self._store))
                text = self._store.text_of(run.id, _artifact(name))
                return self._mirror(Attempt.model_validate_json(text))
        self.unreadable.add(name)
        return None

    def _mirror(self, attempt: Attempt) -> Attempt:
        if self._folder:
            write_text(self._folder / f"{attempt.id}.json", attempt.model_dump_json())
        return attempt


def _artifact(name: str) -> str:
    return f"attempts/{name}.json"


def _new_id() -> str:
    return attempt_id(datetime.now(UTC), uuid.uuid4().hex)
