"""The `labels:` section: tasks, their classes, and how tables spell them."""

import math
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from slidegate.errors import suggest
from slidegate.study.base import Name, OneOrMore, Section
from slidegate.study.yaml_text import parse_yaml

BUILT_IN = {path.stem: path for path in Path(__file__).with_name("schemes").glob("*.yaml")}
UNKNOWN = "unknown"
SCORE = "score"
RESERVED = {
    *("cohort", "patient_id", "slide_id", "sample_id", "hospital", "site", "mpp", "status"),
    *("distance", "unfamiliar", "disagrees", "reason", "slides", "scored"),
}

Spellings = dict[str, OneOrMore[str]]
Role = Literal["marker", "histology", "diagnosis"]


class Coding(Section):
    """Another way in which a table can give a task."""

    values: Spellings
    """The spellings of each class in this coding. They replace the task's `values`."""
    columns: OneOrMore[str] = []
    """Headers whose columns use this coding. Such a column is read only if the table has none under
    the task's name or `columns`."""
    refuses: dict[str, str] = {}
    """Text that rules out a column for this task if its header holds it, and the reason to show."""


class Derivation(Section):
    """A rule that gives a task's class from the classes of other tasks."""

    when: dict[Name, str] = {}
    """The class that each of some other tasks must have. If empty, the rule always applies."""
    then: str
    """The class that this task gets when the rule applies."""


class Measure(Section):
    """A number that a table gives, from 0 to `most`."""

    columns: OneOrMore[str] = []
    """Headers of the column that holds this number. `<task>_score` or `<task>_<factor>` is always
    recognised."""
    most: PositiveFloat
    """The highest value that the number can have."""
    words: dict[str, float] = {}
    """Words that the table may hold in place of a number, each with the number that it means."""


class Score(Measure):
    """A number that decides a task's class, such as a staining score."""

    cuts: OneOrMore[PositiveFloat]
    """The lowest score of each class after the first."""
    factors: dict[Name, Measure] = {}
    """Numbers in the table whose product is the score, each under its name."""

    @property
    def measures(self) -> dict[str, Measure]:
        """The score and each of its factors, by name."""
        return {SCORE: self, **self.factors}

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.cuts != sorted(set(self.cuts)) or max(self.cuts, default=0) > self.most:
            raise ValueError("'cuts' must rise, and not exceed 'most'")
        if self.factors and math.prod(f.most for f in self.factors.values()) != self.most:
            raise ValueError("'most' must be the product of the factors' own")
        if SCORE in self.factors:
            raise ValueError(f"'{SCORE}' cannot name a factor")
        return self


class Task(Section):
    """One thing that the model predicts, and how tables give it."""

    classes: list[Name] = Field(min_length=2)
    """The names of the task's classes. The first is the negative class."""
    role: Role = "marker"
    """Which of M3C2's branches learns the task. Other models treat all roles alike."""
    columns: OneOrMore[str] = []
    """Headers of the column that holds the task. The task's name is always recognised."""
    values: Spellings = {}
    """The ways in which tables spell each class. The class's name is always recognised."""
    codings: dict[Name, Coding] = {}
    """Other ways in which a table may write the classes, each under a name that a cohort's `values`
    can choose."""
    any_column: str | None = None
    """For a task that is read from several columns: the class that a patient gets if any one of
    them shows it."""
    gistic: bool = False
    """Whether numbers in the column are GISTIC copy-number calls, from -2 to 2. The audit then
    checks that they look like such calls."""
    score: Score | None = None
    """A score from which the class is worked out, for tables that do not state the class."""
    rules: list[Derivation] = []
    """Rules that derive this task's class from other tasks. The first rule that applies decides."""
    weight: NonNegativeFloat = 1.0
    """The weight of this task in the training loss."""
    blocks: PositiveInt = 3
    """The number of transformer blocks in the task's part of M3C2."""

    @property
    def inputs(self) -> list[str]:
        """The tasks that the rules read."""
        return list(dict.fromkeys(name for rule in self.rules for name in rule.when))

    def derive(self, known: dict[str, str]) -> str:
        """Apply the rules to a class for each input. Returns "" if none applies."""
        return next((rule.then for rule in self.rules if rule.when.items() <= known.items()), "")


class Scheme(Section):
    """The tasks of a study, and how they relate to each other."""

    tasks: dict[Name, Task] = Field(min_length=1)
    """What the model predicts, each task under its name. To start from the tasks of a built-in
    scheme, write `base: NAME` beside `tasks`."""
    skip: OneOrMore[Name] = []
    """Tasks that the model does not learn. They are still read, for the rules that need them."""
    impossible: list[Annotated[dict[Name, str], Field(min_length=1)]] = []
    """Combinations of classes that no patient can have. The audit reports any that it finds."""
    agreeing: list[dict[Name, str]] = []
    """Pairs of classes that should show in the same tiles. M3C2's `confidence` loss uses them."""

    @property
    def learnt(self) -> dict[str, Task]:
        """The tasks that are not skipped."""
        return {name: task for name, task in self.tasks.items() if name not in self.skip}

    @property
    def headers(self) -> list[str]:
        """What a cohort's `columns` can name: each task, and the numbers of those with a score."""
        scored = {name: task.score for name, task in self.tasks.items() if task.score}
        return [*self.tasks, *(f"{n}_{part}" for n, s in scored.items() for part in s.measures)]

    def named(self, role: Role) -> list[str]:
        """Return the names of the learnt tasks that have this role."""
        return [name for name, task in self.learnt.items() if task.role == role]

    def outcomes(self, name: str, known: dict[str, str]) -> set[str]:
        """Return every class that a derived task can have, given the inputs that are known."""
        task = self.tasks[name]
        options = [[known[n]] if known.get(n) else self.tasks[n].classes for n in task.inputs]
        return {task.derive(dict(zip(task.inputs, c, strict=True))) for c in product(*options)}

    def require(self, task: str, *classes: str) -> None:
        """Raise ValueError unless the task exists and has these classes."""
        if task not in self.tasks:
            raise ValueError(f"there is no task '{task}'. {suggest(task, self.tasks)}")
        known = self.tasks[task].classes
        for name in classes:
            if name not in known:
                raise ValueError(f"task '{task}' has no class '{name}'. {suggest(name, known)}")

    @model_validator(mode="before")
    @classmethod
    def _extend_built_in(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {"base": data}
        if not isinstance(data, dict) or "base" not in data:
            return data
        changes = dict(data)
        name = str(changes.pop("base"))
        if name not in BUILT_IN:
            raise ValueError(f"there is no built-in scheme '{name}'. {suggest(name, BUILT_IN)}")
        return _merged(parse_yaml(BUILT_IN[name].read_bytes(), name), changes)

    @model_validator(mode="after")
    def _names_refer_to_something(self) -> Self:
        for name, task in self.tasks.items():
            if name in RESERVED:
                raise ValueError(f"'{name}' cannot name a task: it names another column")
            if UNKNOWN in task.classes or len(set(task.classes)) < len(task.classes):
                raise ValueError(f"the classes of '{name}' must differ, and none be '{UNKNOWN}'")
            if task.score and len(task.score.cuts) != len(task.classes) - 1:
                raise ValueError(f"the score of '{name}' needs a cut for each class but the first")
            spelt = {*task.values, *(c for coding in task.codings.values() for c in coding.values)}
            self.require(name, *spelt - {UNKNOWN}, *(rule.then for rule in task.rules))
            self.require(name, *filter(None, [task.any_column]))
            for clash in self.tasks.keys() & {f"{name}_{c}" for c in task.classes}:
                raise ValueError(f"'{clash}' cannot name a task: it names a probability of {name}")
        conditions = [rule.when for task in self.tasks.values() for rule in task.rules]
        for combination in [*conditions, *self.impossible, *self.agreeing]:
            for name, value in combination.items():
                self.require(name, value)
        for name in self.skip:
            self.require(name)
        return self

    @model_validator(mode="after")
    def _roles_fit_together(self) -> Self:
        if len(self.named("diagnosis")) > 1 or len(self.named("diagnosis")) == len(self.learnt):
            raise ValueError("a scheme has one diagnosis at most, and a marker or histology task")
        if any(self.tasks[name].rules for task in self.tasks.values() for name in task.inputs):
            raise ValueError("rules can read only tasks that have no rules of their own")
        for pair in self.agreeing:
            if len(pair) != 2 or any(self.tasks[name].role == "diagnosis" for name in pair):
                raise ValueError("each entry of 'agreeing' names two marker or histology tasks")
        return self


def _merged(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
    return changes
