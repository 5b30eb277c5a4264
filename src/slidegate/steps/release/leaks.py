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
from slidegate.features.store import OK, Extraction
from slidegate.inference.fingerprints import Fingerprints
from slidegate.runtime.files import key_of, write_text
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.embed.classifier import PATCH_LIST
from slidegate.steps.receipts import Receipt
from slidegate.steps.sweep.ensembles import Ensemble

_ACTIVITY = "Looking for copies of internal slides"


@dataclass(frozen=True, eq=False)
class Leaks:
    seen: pd.Series
    """For each external slide: whether the model has met its patient."""
    notes: list[str]


def copies_among_external(candidate: Ensemble, context: Context) -> dict[str, str]:
    """Return each external slide that is a copy of an internal one, with the id of that one."""
    usable, store = candidate.slides[candidate.slides["status"] == OK], candidate.features.store
    is_external = usable["cohort"].isin(context.study.named("external"))
    if not is_external.any():
        return {}
    inputs = keys.copies(candidate.features.key, usable[~is_external], usable[is_external])
    path = context.workspace.frozen_scores / key_of(inputs) / "copies.json"
    receipt = Receipt(path.with_name("receipt.json"), path.parent)
    if receipt.objections(inputs):
        internal, external = (usable.loc[rows, "slide_id"] for rows in (~is_external, is_external))
        context.progress.report(_ACTIVITY)
        known = KnownSlides({name: StoredBag(store.bag(name)) for name in internal})
        likenesses = {name: known.likeness(StoredBag(store.bag(name))) for name in external}
        write_text(path, json.dumps({n: x.original for n, x in likenesses.items() if x.is_copy}))
        receipt.write(inputs, [path])
        context.progress.clear(_ACTIVITY)
    return dict(json.loads(path.read_bytes()))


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
