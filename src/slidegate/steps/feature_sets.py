"""Which folder of the feature store each variant reads."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from slidegate.features.bags import FORMAT_VERSION
from slidegate.features.imports import Provenance, require_alike
from slidegate.features.recipes import pin_encoder
from slidegate.features.store import Extraction, FeatureStore
from slidegate.files import key_of
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


@dataclass(frozen=True)
class FeatureSet:
    store: FeatureStore
    views: int = 1
    extraction: Extraction | None = field(default=None, compare=False)
    weights: Path | None = field(default=None, compare=False)
    declared: Provenance | None = field(default=None, compare=False)
    """For imported features: what the study says of them."""

    @property
    def key(self) -> str:
        return self.store.folder.name


def feature_sets(study: Study, workspace: Workspace) -> dict[str, FeatureSet]:
    variants = study.variants()
    if declared := _declared(study):
        store = FeatureStore(workspace.features / key_of(FORMAT_VERSION, declared.model_dump()))
        return dict.fromkeys(variants, FeatureSet(store, declared=declared))

    pin, sets = cache(pin_encoder), {}
    for name, variant in variants.items():
        encoder = variant.encoder
        pinned, weights = pin(
            encoder.name, workspace.locate(encoder.weights) if encoder.weights else None
        )
        extraction = Extraction(tiles=variant.tiles, encoder=pinned, precision=encoder.precision)
        store = FeatureStore(workspace.features / extraction.key)
        sets[name] = FeatureSet(store, encoder.views, extraction, weights)
    # Variants that differ only in their views share bags, which hold the most that any needs.
    return {
        name: replace(
            own, views=max(other.views for other in sets.values() if other.key == own.key)
        )
        for name, own in sets.items()
    }


def _declared(study: Study) -> Provenance | None:
    declared = None
    for name, cohort in study.cohorts.items():
        if features := cohort.features:
            own = Provenance(
                encoder=features.encoder, tile_um=features.tile_um, context=bool(features.context)
            )
            declared = require_alike(
                declared or own, own, f"cohort '{name}'", "another cohort holds"
            )
    return declared
