"""Switches that keep our libraries from calling out. Set before any of them is imported."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

SWITCHES = {
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "NO_GCE_CHECK": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


def stay_private() -> None:
    """For a process of our own. In a user's, such as a notebook, use `environment(SWITCHES)`."""
    os.environ.update(SWITCHES)


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set these variables for the length of a block, or of a function that this decorates."""
    with environment_kept(*values):
        os.environ.update(values)
        yield


@contextmanager
def environment_kept(*names: str) -> Iterator[None]:
    """Undo what the block does to these variables."""
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
