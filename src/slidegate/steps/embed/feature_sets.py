"""Which folder of the feature store each variant reads."""

from dataclasses import dataclass, field, replace

from slidegate.features.imports import Provenance, require_alike
from slidegate.features.store import Extraction, FeatureStore, Weights
from slidegate.features.tissue import TISSUE_FILE
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.embed.classifier import TissueResult, classifier_folder, pinned, tissue_filter
from slidegate.study.cohort import Cohort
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

    @property
    def imported(self) -> Provenance | None:
        """What is known of how imported features were made, once they are in the store."""
        return None if self.extraction else Provenance.model_validate(self.store.settings())

    @classmethod
    def extracted(
        cls, workspace: Workspace, extraction: Extraction, weights: Weights, views: int = 1
    ) -> "FeatureSet":
        store = FeatureStore(workspace.features / keys.feature_set(extraction))
        return cls(store, views, extraction, weights)


def feature_sets(context: Context) -> dict[str, FeatureSet]:
    """Return the feature set of each variant. A tissue classifier must be ready by now."""
    classifier = [TissueResult.path(context.workspace)]
    return context.derived("feature sets", classifier, lambda: _feature_sets(context))


def distinct_sets(context: Context) -> list[FeatureSet]:
    """The study's own feature set, then any others that its ablations read."""
    return list(dict.fromkeys(feature_sets(context).values()))


def _feature_sets(context: Context) -> dict[str, FeatureSet]:
    study, workspace, variants = context.study, context.workspace, context.study.variants()
    study.require_code(workspace.real.folder)
    if study.imports_features:
        return {n: imported_set(study, workspace, v.tiles.limit) for n, v in variants.items()}

    sets = {}
    encoders = {variant.encoder.model_dump_json(): variant.encoder for variant in variants.values()}
    networks = {settings: pinned(encoder, context) for settings, encoder in encoders.items()}
    for name, variant in variants.items():
        encoder, tiles = variant.encoder, variant.tiles
        network, path = networks[encoder.model_dump_json()]
        tissue = tissue_filter(study, workspace, tiles) if tiles.keep == "tumour" else None
        extraction = Extraction(
            tiles=tiles, encoder=network, precision=encoder.precision, tissue=tissue
        )
        weights = Weights(path, classifier_folder(workspace) / TISSUE_FILE if tissue else None)
        sets[name] = FeatureSet.extracted(workspace, extraction, weights, encoder.views)
    # Variants that differ only in their views share bags, which hold the most that any needs.
    most = {s.key: max(o.views for o in sets.values() if o.key == s.key) for s in sets.values()}
    return {name: replace(features, views=most[features.key]) for name, features in sets.items()}


def imported_set(study: Study, workspace: Workspace, limit: int | None) -> FeatureSet:
    """The bags of a study that imports its features, each cut to `limit` tiles."""
    declared = None
    for name, cohort in study.cohorts.items():
        if cohort.features:
            stated = declared_by(cohort)
            declared = require_alike(
                declared or stated, stated, f"cohort '{name}'", "another cohort holds"
            )
    assert declared is not None
    expected = expected_by(study).model_copy(update={"context": declared.context})
    store = FeatureStore(workspace.features / keys.imported_set(declared, limit))
    return FeatureSet(store, declared=declared, expected=expected, limit=limit)


def declared_by(cohort: Cohort) -> Provenance:
    """What a cohort says of how its imported features were made."""
    if (given := cohort.features) is None:
        return Provenance()
    return Provenance(encoder=given.encoder, tile_um=given.tile_um, context=bool(given.context))


def expected_by(study: Study) -> Provenance:
    """What the study's `encoder` and `tiles` ask of imported features, if they are given."""
    tiles = study.tiles
    return Provenance(
        encoder=None if study.encoder.name == IMPORTED else study.encoder.name,
        tile_um=tiles.size * tiles.mpp[0] if changed_keys(tiles) & {"size", "mpp"} else None,
    )
