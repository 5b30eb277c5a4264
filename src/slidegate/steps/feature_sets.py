"""Which folder of the feature store each variant reads."""

from dataclasses import dataclass, field, replace
from functools import cache

from slidegate.features.bags import FORMAT_VERSION
from slidegate.features.imports import Provenance, require_alike
from slidegate.features.recipes import pin_encoder
from slidegate.features.store import Extraction, FeatureStore, Weights
from slidegate.features.tissue import TISSUE_FILE
from slidegate.files import key_of
from slidegate.steps.tissue_result import classifier_folder, tissue_filter
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


@dataclass(frozen=True)
class FeatureSet:
    store: FeatureStore
    views: int = 1
    extraction: Extraction | None = field(default=None, compare=False)
    weights: Weights | None = field(default=None, compare=False)
    declared: Provenance | None = field(default=None, compare=False)
    """For imported features: what the study says of them."""

    @property
    def key(self) -> str:
        return self.store.folder.name

    @classmethod
    def extracted(
        cls, workspace: Workspace, extraction: Extraction, weights: Weights, views: int = 1
    ) -> "FeatureSet":
        return cls(FeatureStore(workspace.features / extraction.key), views, extraction, weights)


def feature_sets(study: Study, workspace: Workspace) -> dict[str, FeatureSet]:
    variants = study.variants()
    if imported := imported_set(study, workspace):
        return dict.fromkeys(variants, imported)

    pin, sets = cache(pin_encoder), {}
    for name, variant in variants.items():
        encoder, tiles = variant.encoder, variant.tiles
        pinned, path = pin(
            encoder.name, workspace.locate(encoder.weights) if encoder.weights else None
        )
        tissue = tissue_filter(study, workspace, tiles) if tiles.keep == "tumour" else None
        extraction = Extraction(
            tiles=tiles, encoder=pinned, precision=encoder.precision, tissue=tissue
        )
        weights = Weights(path, classifier_folder(workspace) / TISSUE_FILE if tissue else None)
        sets[name] = FeatureSet.extracted(workspace, extraction, weights, encoder.views)
    # Variants that differ only in their views share bags, which hold the most that any needs.
    return {
        name: replace(
            own, views=max(other.views for other in sets.values() if other.key == own.key)
        )
        for name, own in sets.items()
    }


def imported_set(study: Study, workspace: Workspace) -> FeatureSet | None:
    declared = None
    for name, cohort in study.cohorts.items():
        if features := cohort.features:
            own = Provenance(
                encoder=features.encoder, tile_um=features.tile_um, context=bool(features.context)
            )
            declared = require_alike(
                declared or own, own, f"cohort '{name}'", "another cohort holds"
            )
    if declared is None:
        return None
    store = FeatureStore(workspace.features / key_of(FORMAT_VERSION, declared.model_dump()))
    return FeatureSet(store, declared=declared)
