"""System programs that some tests need. `.ci/run` installs them."""

import os
import shutil

import pytest


def unavailable(reason):
    """Skip the test; in CI, where everything should be there, fail it."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or unavailable(f"{name} is not installed")
