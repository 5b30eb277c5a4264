"""The study's tissue classifier, as the `tissue` step leaves it for the later ones."""

from pathlib import Path

from slidegate.errors import InputError, suggest
from slidegate.features.tissue import TissueCard, TissueFilter
from slidegate.runtime.files import key_of
from slidegate.steps.stored import Stored
from slidegate.study.base import Section
from slidegate.study.schema import Study
from slidegate.study.tiles import Tiles
from slidegate.study.workspace import Workspace


class ClassResult(Section):
    patches: dict[str, int]
    """In each part of the split."""
    predicted: list[int]
    """How many of its test patches were given each class."""


class TissueResult(Stored):
    settings_key: str
    model: str
    """Its URI in the registry, or where it was taken from."""
    classes: dict[str, ClassResult] = {}
    """Empty, like the scores, if it was reused."""
    test: dict[str, float] = {}
    run_id: str | None = None

    @classmethod
    def path(cls, workspace: Workspace) -> Path:
        return workspace.reports / "tissue" / "result.json"


def settings_key(study: Study) -> str:
    assert study.tissue is not None
    tissue = study.tissue.model_dump(mode="json", exclude={"tumour"})
    return key_of(tissue, study.tiles.size, study.tiles.mpp[0])


def classifier_folder(workspace: Workspace) -> Path:
    return workspace.reports / "tissue" / "model"


def tissue_filter(study: Study, workspace: Workspace, tiles: Tiles) -> TissueFilter:
    assert study.tissue is not None
    made = TissueResult.path(workspace).exists() and TissueResult.read(workspace).settings_key
    if made != settings_key(study):
        raise InputError("The study's tissue classifier is not ready. Run `slidegate tissue`.")
    card = TissueCard.read(classifier_folder(workspace))
    card.require_suited(tiles)
    return TissueFilter(classifier=card, tumour=tumour_classes(study.tissue.tumour, card.classes))


def tumour_classes(names: list[str], classes: list[str]) -> list[str]:
    """The classes that these names mean, in the classifier's spelling and order."""
    known = {name.casefold() for name in classes}
    for name in names:
        if name.casefold() not in known:
            raise InputError(f"tissue.tumour: there is no class '{name}'. {suggest(name, classes)}")
    return [name for name in classes if name.casefold() in map(str.casefold, names)]
