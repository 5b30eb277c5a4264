"""Which external patients a model has already met: by id, file, copy or tissue patch."""

import io
import json
from dataclasses import dataclass

import pandas as pd

from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import MODEL_KEY
from slidegate.cohorts.patches import cut_from
from slidegate.features.bags import StoredBag
from slidegate.features.copies import KnownSlides
from slidegate.features.presets import PRETRAINED_ON, usual_name
from slidegate.features.store import OK, Extraction, FeatureStore
from slidegate.inference.fingerprints import Fingerprints
from slidegate.runtime.files import write_text
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.embed.classifier import PATCH_LIST
from slidegate.steps.receipts import Receipt
from slidegate.steps.sweep.ensembles import Ensemble

_IDS_OF = {"TCGA": r"TCGA-\w\w-\w{4}", "CPTAC": r"C3[LN]-\d{5}", "GTEx": r"GTEX-\w{4}"}
_ACTIVITY = "Looking for copies among the slides"


@dataclass(frozen=True, eq=False)
class Leaks:
    seen: pd.Series
    """For each external slide: whether the model has met its patient."""
    notes: list[str]


def copies_among_external(candidate: Ensemble, context: Context) -> dict[str, str]:
    """Return each external slide that is a copy, with the id of its original.

    That is an internal slide or, failing that, another patient's in the same external cohort.
    """
    usable, store = candidate.slides[candidate.slides["status"] == OK], candidate.features.store
    is_external = usable["cohort"].isin(context.study.named("external"))
    if not is_external.any():
        return {}
    inputs = keys.copies(candidate.features.key, usable[~is_external], usable[is_external])
    path = context.workspace.state / "copies" / "copies.json"
    receipt = Receipt(path.with_name("receipt.json"), path.parent)
    if receipt.objections(inputs):
        internal, external = (usable.loc[rows, "slide_id"] for rows in (~is_external, is_external))
        context.progress.report(_ACTIVITY)
        known = KnownSlides({name: StoredBag(store.bag(name)) for name in internal})
        likenesses = {name: known.likeness(StoredBag(store.bag(name))) for name in external}
        copies: dict[str, str] = {}
        for _, cohort in usable[is_external].groupby("cohort"):
            copies |= _copies_within(cohort, store)
        copies |= {name: found.original for name, found in likenesses.items() if found.is_copy}
        write_text(path, json.dumps(copies))
        receipt.write(inputs, [path])
        context.progress.clear(_ACTIVITY)
    return dict(json.loads(path.read_bytes()))


def _copies_within(cohort: pd.DataFrame, store: FeatureStore) -> dict[str, str]:
    bags = {name: StoredBag(store.bag(name)) for name in cohort["slide_id"]}
    known, copies = KnownSlides(bags), {}
    for places in cohort.groupby("patient_id").indices.values():
        for name in cohort["slide_id"].iloc[places] if len(places) < len(bags) else []:
            if (found := known.likeness(bags[name], but_for=places)).is_copy:
                copies[name] = found.original
    return copies


def counted_twice(external: pd.DataFrame, judged: set[str]) -> list[str]:
    """One patient under two ids makes a bound narrower than the evidence allows."""
    copies = external[external["copy_of"].isin(external["slide_id"])]
    return [
        f"{count} slides of '{cohort}' are copies of each other under different patient ids. See "
        "`copy_of` in reports/gate/predictions.csv, and keep each patient once."
        for cohort, count in copies["cohort"].value_counts().items()
        if cohort in judged
    ]


def leaks_of(
    name: str,
    learnt: Fingerprints,
    extraction: Extraction | None,
    external: pd.DataFrame,
    every_slide: pd.DataFrame,
    store: Store,
) -> Leaks:
    """Check the model of this `name`. The column `copy_of` of `external` names the originals."""
    originals = every_slide.loc[learnt.covers(every_slide), "slide_id"]
    copied = external["copy_of"].isin(originals)
    notes = [
        f"{copied.sum()} external slides are copies of slides that {name} learnt from: their "
        "features all but coincide. See `copy_of` in reports/gate/predictions.csv."
    ] * bool(copied.any())
    in_patches, doubt = _in_patches(name, extraction, external, store)
    seen = learnt.covers(external) | copied | in_patches
    return Leaks(seen.groupby(external["patient_id"]).transform("any").astype(bool), notes + doubt)


def pretraining_notes(candidate: Ensemble, external: pd.DataFrame) -> list[str]:
    """Say where the encoder may have seen external slides. It saw no labels, so this is no leak."""
    features = candidate.features
    name = features.imported.encoder if features.imported else candidate.variant.encoder.name
    notes = []
    for source in PRETRAINED_ON.get(usual_name(name or ""), []):
        known = external[external["patient_id"].str.contains(_IDS_OF[source], case=False)]
        notes += [
            f"The encoder {name} was pretrained on {source}, where {count} patients of '{cohort}' "
            "come from. It saw no labels, but results there may be better than at a new hospital."
            for cohort, count in known.groupby("cohort")["patient_id"].nunique().items()
        ]
    return notes


def _in_patches(
    name: str, extraction: Extraction | None, external: pd.DataFrame, store: Store
) -> tuple[pd.Series, list[str]]:
    """The tissue classifier is part of the model, so what it learnt from counts too."""
    nobody = pd.Series(False, external.index)
    if extraction is None or extraction.tissue is None:
        return nobody, []
    classifier = f"The tissue classifier of {name}"
    run_id = store.run_in_any_experiment(
        MODEL_KEY, extraction.tissue.classifier.network.weights_sha256
    )
    if not (text := run_id and store.text_of(run_id, PATCH_LIST)):
        return nobody, [
            f"{classifier} was trained elsewhere, so it is not known whether its patches were cut "
            "from external slides."
        ]
    patches = pd.read_csv(io.StringIO(text), dtype=str, na_filter=False)
    patches = patches[patches["part"] != "test"].reindex(columns=["path", "slide"], fill_value="")
    ids = pd.concat([external["patient_id"], external["slide_id"]])
    cut = cut_from(patches, ids).groupby(level=0).any()
    if count := external.loc[cut, "patient_id"].nunique():
        return cut, [f"{classifier} learnt from patches of {count} external patients."]
    unnamed = (
        f"{classifier} learnt from patches whose source slides are not stated. No path among them "
        "holds an external id. To check them fully, give `slide` under `tissue.patches`."
    )
    return cut, [unnamed] * bool((patches["slide"] == "").any())
