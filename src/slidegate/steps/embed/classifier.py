"""The study's tissue classifier: what it is trained from, and where later steps find it."""

from pathlib import Path

from slidegate.cohorts.patches import list_patches
from slidegate.errors import InputError, suggest
from slidegate.features.recipes import PinnedEncoder, pin_encoder
from slidegate.features.tissue import TissueCard, TissueFilter
from slidegate.runtime.files import key_of
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.receipts import Inputs, Receipt
from slidegate.steps.stored import Stored
from slidegate.study.base import Section
from slidegate.study.learning import Encoder
from slidegate.study.schema import Study
from slidegate.study.tiles import Tiles
from slidegate.study.workspace import Workspace
from slidegate.training.tissue.job import TissueJob

PATCH_LIST = "patches.csv"
SPLIT_BY_PATCH = "on patches that may share their slides with training patches, which flatters it"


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
    split_by_slide: bool = False
    """Whether every patch's slide was known, so that no test patch shares one with training."""
    run_id: str | None = None

    @property
    def accuracy_in_words(self) -> str:
        where = "on slides that were held out" if self.split_by_slide else SPLIT_BY_PATCH
        return f"test accuracy {self.test['accuracy']:.3f} {where}"

    @classmethod
    def path(cls, workspace: Workspace) -> Path:
        return workspace.reports / "tissue" / "result.json"


def settings_key(study: Study) -> str:
    assert study.tissue is not None
    tissue = study.tissue.model_dump(mode="json", exclude={"tumour"})
    return key_of(tissue, study.tiles.size, study.tiles.mpp[0])


def pinned(encoder: Encoder, context: Context) -> tuple[PinnedEncoder, Path]:
    """Find a network's weights. Their checksum is remembered, and a preview downloads none."""
    return pin_encoder(
        encoder,
        context.workspace.locate(encoder.weights) if encoder.weights else None,
        code=context.study.code.get(encoder.name),
        digest=context.checksums.of_file,
        download=not context.is_preview,
    )


def pin_backbone(context: Context) -> tuple[PinnedEncoder, Path]:
    """The network from which the classifier's training starts, and its weights."""
    assert context.study.tissue is not None
    backbone = context.study.tissue.backbone
    network, weights = pinned(backbone, context)
    if not network.recipe.shareable:
        raise InputError(
            f"tissue.backbone: a registered model carries its classifier, which {network.name}'s "
            "licence may forbid. Choose one of timm's own models."
        )
    # The whole network, on pixels between −1 and 1, as in the paper.
    changes = {"pooling": "native", "mean": (0.5,) * 3, "std": (0.5,) * 3}
    return network.model_copy(update={"recipe": network.recipe.model_copy(update=changes)}), weights


def tissue_job(context: Context) -> tuple[TissueJob, Inputs]:
    """Return the training that the study asks for, and what its key is made of."""
    return context.derived("tissue job", [], lambda: _tissue_job(context))


def _tissue_job(context: Context) -> tuple[TissueJob, Inputs]:
    study, workspace, tissue = context.study, context.workspace, context.study.tissue
    assert tissue is not None
    patches = list_patches(tissue, workspace, context.checksums)
    tumour_classes(tissue.tumour, sorted(patches["class"].unique()))
    backbone, weights = pin_backbone(context)
    inputs = keys.tissue_classifier(study, patches, backbone)
    folder = workspace.trials / f"tissue-{key_of(inputs)}"
    return TissueJob(patches, backbone, weights, study.tiles, tissue.training, folder), inputs


def receipt_of(job: TissueJob) -> Receipt:
    return Receipt(job.folder / "receipt.json", job.folder)


def is_trained(job: TissueJob, context: Context) -> bool:
    return not receipt_of(job).objections({}, context.checksums.of_file)


def classifier_folder(workspace: Workspace) -> Path:
    return workspace.reports / "tissue" / "model"


def tissue_filter(study: Study, workspace: Workspace, tiles: Tiles) -> TissueFilter:
    assert study.tissue is not None
    result = TissueResult.read_if_whole(workspace)
    if result is None or result.settings_key != settings_key(study):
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
