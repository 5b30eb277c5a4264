"""Wraps a packaged model as an MLflow pyfunc that carries this package's code."""

import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import yaml

import slidegate
from slidegate.errors import InputError, SlidegateError
from slidegate.inference.card import Card
from slidegate.runtime.privacy import environment_kept
from slidegate.study.schema import Study

Saver = Callable[[Path, Path], None]
"""Writes the pyfunc of a packaged model's folder to a new one."""

NOT_FOUND = {"RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"}
"""MLflow's error codes for a name that it does not know."""

_MODEL_FOLDER = "model"
_MODEL_NEEDS = [
    *["czifile", "h5py", "huggingface-hub", "imagecodecs", "mlflow", "numpy"],
    *["opencv-python-headless", "openslide-bin", "openslide-python", "pandas", "pillow"],
    *["pydantic", "pydicom", "python-calamine", "pyyaml", "safetensors", "scipy", "simplejpeg"],
    *["tifffile", "timm", "torch", "torchvision", "transformers", "charset-normalizer", "shapely"],
]


def save_slide_model(folder: Path, target: Path) -> None:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    optional = [ColSpec("string", name, required=False) for name in ("context", "regions")]
    signature = ModelSignature(
        Schema([ColSpec("string", "slide"), *optional]),
        params=ParamSchema([ParamSpec("mpp", "double", 0.0)]),
    )
    save_pyfunc(
        folder,
        target,
        Path(__file__).parent / "mlflow" / "slide_model.py",
        signature,
        _libraries(folder),
    )


def _libraries(folder: Path) -> list[str]:
    """The installed distributions that a user's code in the model imports."""
    modules = {name for code in Card.read(folder).carried_code for name in code.libraries}
    known = packages_distributions() if modules else {}
    return sorted({name for module in modules - {"slidegate"} for name in known.get(module, [])})


def save_pyfunc(
    folder: Path, target: Path, script: Path, signature: Any, libraries: Iterable[str] = ()
) -> None:
    """`script` is what MLflow runs to load the model. It finds `folder` as the artifact "model"."""
    import mlflow

    needs = list(dict.fromkeys([*_MODEL_NEEDS, *libraries]))
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # It would hold a patient's slide.
        # A new folder, since a copy of a temporary one would be closed to other users too.
        (copy := Path(scratch, _MODEL_FOLDER)).mkdir()
        for file in folder.iterdir():
            shutil.copyfile(file, copy / file.name)
        mlflow.pyfunc.save_model(
            target,
            python_model=str(script),
            artifacts={"model": str(copy)},
            code_paths=[str(Path(slidegate.__file__).parent)],
            signature=signature,
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in needs],
        )
    # MLflow notes where the script and the folder came from, but loads its own copies.
    description = yaml.safe_load((target / "MLmodel").read_bytes())
    flavour = description["flavors"]["python_function"]
    flavour["model_code_path"], flavour["artifacts"]["model"]["uri"] = script.name, _MODEL_FOLDER
    (target / "MLmodel").write_text(yaml.safe_dump(description), encoding="utf-8")


def packaged_in(pyfunc: Path) -> Path:
    return pyfunc / "artifacts" / _MODEL_FOLDER


def is_registered_by(study: Study, uri: str) -> bool:
    """Whether the URI names a version of the study's own model, whose code the study ran."""
    return (
        bool(re.fullmatch(rf"models:/{re.escape(study.name)}[/@]\w+", uri))
        and not Path(uri).is_dir()
    )


def fetch_packaged(uri: str, scratch: Path) -> Path:
    """Return a pyfunc's packaged model. Only a remote one is copied, into `scratch`."""
    if Path(uri).is_dir():
        return packaged_in(Path(uri))
    if ":/" not in uri:
        raise InputError(f"There is no model at {uri}. Give a folder, or models:/NAME/VERSION.")
    import mlflow
    from mlflow.utils.file_utils import local_file_uri_to_path

    if (stored := stored_at(uri)).startswith(("file:", "/")):
        return packaged_in(Path(local_file_uri_to_path(stored)))
    with _fetching(uri):
        return packaged_in(Path(mlflow.artifacts.download_artifacts(uri, dst_path=scratch)))


def stored_at(uri: str) -> str:
    """Follow a model's alias or version to the address of its files."""
    from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository as Models

    with _fetching(uri):
        while uri.startswith("models:"):
            uri = Models.get_underlying_uri(uri)
    return uri


@contextmanager
def _fetching(uri: str) -> Iterator[None]:
    from mlflow import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code in NOT_FOUND:
            raise InputError(f"There is no model at {uri}: {error.message}") from error
        raise SlidegateError(f"The model at {uri} cannot be fetched: {error.message}") from error


@contextmanager
def mlflow_settings_kept() -> Iterator[None]:
    """Opening a study's store points all of MLflow at it, a notebook's own calls included."""
    import mlflow

    tracking = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    registry = mlflow.get_registry_uri()
    follows = registry == mlflow.get_tracking_uri()
    with environment_kept("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        try:
            yield
        finally:
            mlflow.set_tracking_uri(tracking)
            mlflow.set_registry_uri(None if follows else registry)
