"""The steps, in their order. The commands, the Kubeflow pipeline and dvc.yaml all come from it."""

from collections.abc import Callable
from dataclasses import dataclass

from slidegate.steps import demands
from slidegate.steps.context import Context
from slidegate.steps.demands import Demand
from slidegate.study.schema import Study


@dataclass(frozen=True)
class Pod:
    """What a step's pod asks for on a cluster. None asks for a GPU: Ray's own pods do."""

    cpus: int
    memory_gb: int
    hours: int | None
    """None for a pod that waits for a Ray job."""


@dataclass(frozen=True)
class Stage:
    """How a step appears in dvc.yaml. Paths are within the study's folder."""

    name: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    """DVC keeps every version of these."""
    always_runs: bool = False
    """Whether it reads what DVC does not watch: slide folders, or the bags."""
    pushes: bool = False
    """Whether the data goes to the study's `remote` once this stage is done."""


@dataclass(frozen=True)
class Step:
    name: str
    title: str
    """What the progress display calls it."""
    function: str
    """As `module:function` within `slidegate.steps`. It is imported only if there is work."""
    demand: Callable[[Context], Demand]
    """Says what the step's results are made from, and which of them are lacking."""
    after: tuple[str, ...]
    """The steps whose results it reads."""
    pod: Pod
    needs_ray: bool = False
    stage: Stage | None = None


_HASHING = Pod(cpus=4, memory_gb=4, hours=96)
_AUDITING = Pod(cpus=1, memory_gb=4, hours=2)
_WAITING = Pod(cpus=1, memory_gb=4, hours=None)
SCORING = Pod(cpus=4, memory_gb=16, hours=24)
_SMALL = Pod(cpus=1, memory_gb=2, hours=1)

_PINNED = ("data/tables", "data/files.csv", "data/manifest.csv")
_LABELLED = ("data/labels.csv", "data/attributes.csv", "data/audit.json")

_ROWS = [
    Step(
        "version",
        "Versioning tables and slides",
        "data.version:version_data",
        demands.version,
        after=(),
        pod=_HASHING,
        stage=Stage("manifest", reads=(), writes=_PINNED, always_runs=True),
    ),
    Step(
        "validate",
        "Auditing labels",
        "data.validate:validate",
        demands.validate,
        after=("version",),
        pod=_AUDITING,
        stage=Stage("labels", reads=_PINNED, writes=_LABELLED),
    ),
    Step(
        "split",
        "Splitting patients",
        "data.split:split",
        demands.split,
        after=("validate",),
        pod=_AUDITING,
        stage=Stage(
            "split",
            (*_LABELLED, "data/tables", "data/manifest.csv"),
            ("data/splits.csv",),
            pushes=True,
        ),
    ),
    Step(
        "tissue",
        "Tissue classifier",
        "embed.tissue:train_classifier",
        demands.tissue,
        after=(),
        pod=_WAITING,
        needs_ray=True,
    ),
    Step(
        "embed",
        "Embedding slides",
        "embed.embed:embed",
        demands.embed,
        after=("validate", "tissue"),
        pod=_WAITING,
        needs_ray=True,
        stage=Stage(
            "embed",
            reads=("data/labels.csv", "data/attributes.csv", "data/manifest.csv"),
            writes=("data/features.csv",),
            always_runs=True,
            pushes=True,
        ),
    ),
    Step(
        "train",
        "Training",
        "sweep.train:train",
        demands.train,
        after=("split", "embed"),
        pod=_WAITING,
        needs_ray=True,
    ),
    Step("compare", "Comparing", "sweep.compare:compare", demands.compare, ("train",), SCORING),
    Step("gate", "Gate", "release.gate:gate", demands.gate, ("compare",), SCORING),
    Step(
        "promote", "Promoting", "release.promote:promote_judged", demands.promote, ("gate",), _SMALL
    ),
]
STEPS = {step.name: step for step in _ROWS}


def steps_through(last: str, study: Study) -> list[Step]:
    """The named step and all that it needs, in order."""
    needed = {last}
    for step in reversed(_ROWS):
        if step.name in needed:
            needed.update(step.after)
    if study.tissue is None and last != "tissue":
        needed.discard("tissue")
    return [step for step in _ROWS if step.name in needed]


def all_steps(study: Study) -> list[Step]:
    return steps_through(_ROWS[-1].name, study)
