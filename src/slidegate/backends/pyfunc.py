"""Wraps a packaged model as an MLflow pyfunc that carries this package's code."""

import shutil
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow

import slidegate

Saver = Callable[[Path, Path], None]
"""Writes the pyfunc of a packaged model's folder to a new one."""

_MODEL_FOLDER = "model"
_MODEL_NEEDS = [
    *["h5py", "huggingface-hub", "imagecodecs", "mlflow", "numpy", "opencv-python-headless"],
    *["openslide-bin", "openslide-python", "pandas", "pillow", "pydantic", "pydicom"],
    *["python-calamine", "pyyaml", "safetensors", "scipy", "simplejpeg", "tifffile", "timm"],
    *["torch", "torchvision", "transformers"],
]


def save_slide_model(folder: Path, target: Path) -> None:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    signature = ModelSignature(
        Schema([ColSpec("string", "slide")]),
        params=ParamSchema([ParamSpec("mpp", "double", 0.0)]),
    )
    save_pyfunc(folder, target, Path(__file__).with_name("mlflow_model.py"), signature)


def save_pyfunc(folder: Path, target: Path, script: Path, signature: Any) -> None:
    """`script` is what MLflow runs to load the model. It finds `folder` as the artifact "model"."""
    with tempfile.TemporaryDirectory() as scratch:
        mlflow.pyfunc.save_model(
            target,
            python_model=str(script),
            artifacts={"model": str(shutil.copytree(folder, Path(scratch) / _MODEL_FOLDER))},
            code_paths=[str(Path(slidegate.__file__).parent)],
            signature=signature,
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in _MODEL_NEEDS],
        )


def packaged_in(pyfunc: Path) -> Path:
    return pyfunc / "artifacts" / _MODEL_FOLDER
