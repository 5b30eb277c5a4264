"""Keeps the hashes of a model's private patient ids in MLflow, apart from the model."""

import tempfile
from pathlib import Path

from slidegate.backends.mlflow.store import Store
from slidegate.inference.fingerprints import Fingerprints
from slidegate.runtime.files import key_of

_FILE, _TAG = "seen-patients.json", "seen_patients"


def keep_fingerprints(store: Store, run_id: str, whole: Fingerprints) -> None:
    """Attach them to the run that made the model."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, _FILE)
        path.write_text(whole.model_dump_json(), encoding="utf-8")
        store.log_files(run_id, [path])
    store.set_tags(run_id, {_TAG: key_of(whole.salt)})


def completed(carried: Fingerprints, store: Store) -> Fingerprints:
    """Add the private ids to those that a model carries, if it was made with this MLflow."""
    run_id = store.run_in_any_experiment(_TAG, key_of(carried.salt)) if carried.withheld else None
    if run_id is None:
        return carried
    with tempfile.TemporaryDirectory() as scratch:
        stored = store.download(run_id, _FILE, Path(scratch))
        return Fingerprints.model_validate_json(stored.read_bytes())


def unchecked_ids(name: str, seen: Fingerprints) -> list[str]:
    """The warning, if there is one, that an overlap with the named model could go unseen."""
    if not seen.withheld:
        return []
    return [
        f"{name} learnt from {seen.withheld} patients whose ids are private, and are not in this "
        "study's MLflow. They would be recognised here only by an identical slide file."
    ]
