"""Takes other tools' feature files into the store, and makes sure that they are all alike."""

from collections.abc import Iterator
from pathlib import Path

from slidegate.errors import InputError
from slidegate.features.bags import tile_rows, write_bag
from slidegate.features.imports import Provenance, import_features, require_alike
from slidegate.features.store import Entry, entry_of
from slidegate.slides.problems import SlideProblem
from slidegate.steps.embed.feature_sets import FeatureSet
from slidegate.steps.embed.slide_jobs import SlideJob


def import_slides(
    features: FeatureSet, due: list[SlideJob], present: list[tuple[SlideJob, Entry]]
) -> Iterator[Entry]:
    store, agreed = features.store, features.declared
    assert agreed is not None
    # Bags that say the same of themselves need one check.
    kinds = {(entry.provenance, job.cohort): job for job, entry in reversed(present)}
    for (stored, _), job in kinds.items():
        agreed = _checked(agreed, Provenance.model_validate_json(stored), job, features)
    for job in due:
        identity = {"slide_checksum": job.checksum, "input_key": job.input_key}
        try:
            found = import_features(Path(job.location) / job.path, job.context)
        except SlideProblem as problem:
            entry = Entry(
                slide_id=job.slide_id, status=problem.status, reason=problem.message, **identity
            )
            store.remember_failure(entry)
            yield entry
            continue
        agreed = _checked(agreed, found.provenance, job, features)
        arrays = tile_rows(found.arrays, found.rows_within(features.limit))
        attributes = identity | {
            "provenance": found.provenance.model_dump_json(),
            "coords_unit": found.coords_unit,
            "tiles": len(arrays["features"]),
            "damaged_tiles": 0,
            "views": 1,
        }
        write_bag(store.bag(job.slide_id), arrays, attributes)
        yield entry_of(job.slide_id, attributes)
    store.describe(agreed)


def _checked(
    agreed: Provenance, found: Provenance, job: SlideJob, features: FeatureSet
) -> Provenance:
    if not found.filled_from(job.declared).is_complete:
        raise InputError(
            f"{job.path} does not say which encoder and scale made it, so a mix would go unseen. "
            f"State them in cohort '{job.cohort}': "
            "`features: {path: FOLDER, encoder: NAME, tile_um: MICROMETRES}`."
        )
    where = f"{job.path} of '{job.cohort}'"
    agreed = require_alike(agreed, found, where, "the study's others hold")
    if features.expected and not features.expected.agrees_with(agreed):
        raise InputError(
            f"{where} holds {agreed}, but the study's `encoder` and `tiles` ask for "
            f"{features.expected}. Imported features are not embedded again: remove those keys, "
            "write them as the files do, or import other files."
        )
    return agreed
