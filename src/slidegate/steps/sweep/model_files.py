"""Tells whether a model's files in a local MLflow store are still what was stored."""

from pathlib import Path

from slidegate.backends.pyfunc import packaged_in
from slidegate.steps.receipts import NOT_MADE, Digest, Receipt, md5_of

GONE = "its files are gone"
REMEDY = "Run the study with the settings that made it, which stores the model again."


def vouch_for(folder: Path | None) -> None:
    """Note the checksums of a model that has just been stored. A server's model has no folder."""
    if folder:
        pyfunc = folder / "artifacts"
        _receipt(folder).write({}, [pyfunc / "MLmodel", packaged_in(pyfunc)])


def model_faults(folder: Path | None, digest: Digest = md5_of) -> list[str]:
    """Return why the model has to be stored again; nothing if it is whole, or a server's."""
    faults = _receipt(folder).objections({}, digest) if folder else []
    return [f"the model in {folder}: {'missing' if f == NOT_MADE else f}" for f in faults]


def damage_to(folder: Path | None, digest: Digest = md5_of) -> str:
    """Return what is wrong with a model of any release, or "". The first kept no checksums."""
    if folder is None:
        return ""
    if not packaged_in(folder / "artifacts").is_dir():
        return GONE
    receipt = _receipt(folder)
    return "".join(receipt.objections({}, digest)) if receipt.path.exists() else ""


def _receipt(folder: Path) -> Receipt:
    return Receipt(folder / "receipt.json", folder)
