"""Which folder of the feature store each variant reads."""

from dataclasses import dataclass, field, replace
from functools import cache

from slidegate.features.bags import FORMAT_VERSION
from slidegate.features.imports import IMPORT_VERSION, Provenance, require_alike
from slidegate.features.recipes import pin_encoder
from slidegate.features.store import Extraction, FeatureStore, Weights
from slidegate.features.tissue import TISSUE_FILE
from slidegate.runtime.files import key_of
from slidegate.steps.embed.tissue_result import classifier_folder, tissue_filter
from slidegate.study.learning import IMPORTED
from slidegate.study.schema import Study
from slidegate.study.unused import changed_keys
from slidegate.study.workspace import Workspace


@dataclass(frozen=True)
class FeatureSet:
    store: FeatureStore
    views: int = 1
    extraction: Extraction | None = field(default=None, compare=False)
    weights: Weights | None = field(default=None, compare=False)
    declared: Provenance | None = field(default=None, compare=False)
    """For imported features: what the cohorts say of them."""
    expected: Provenance | None = field(default=None, compare=False)
    """For imported features: what the study's `encoder` and `tiles` say."""
    limit: int | None = None
    """For imported features: the most tiles in a bag."""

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
    if study.imports_features:
        return {n: imported_set(study, workspace, v.tiles.limit) for n, v in variants.items()}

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


def imported_set(study: Study, workspace: Workspace, limit: int | None) -> FeatureSet:
    """The bags of a study that imports its features, each cut to `limit` tiles."""
    declared = None
    for name, cohort in study.cohorts.items():
        if features := cohort.features:
            own = Provenance(
                encoder=features.encoder, tile_um=features.tile_um, context=bool(features.context)
            )
            declared = require_alike(
                declared or own, own, f"cohort '{name}'", "another cohort holds"
            )
    assert declared is not None
    tiles = study.tiles
    expected = Provenance(
        encoder=None if study.encoder.name == IMPORTED else study.encoder.name,
        tile_um=tiles.size * tiles.mpp[0] if changed_keys(tiles) & {"size", "mpp"} else None,
        context=declared.context,
    )
    key = key_of(FORMAT_VERSION, IMPORT_VERSION, declared.model_dump(), limit)
    store = FeatureStore(workspace.features / key)
    return FeatureSet(store, declared=declared, expected=expected, limit=limit)
