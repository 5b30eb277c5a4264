"""The secrets of a deployment, made as a lab makes them."""

import subprocess
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "infra" / "make-secrets.sh"


def make_secrets(folder):
    """The variables of each file, by the file's stem."""
    subprocess.run([SCRIPT, folder], check=True)
    return {
        path.stem: dict(line.split("=") for line in path.read_text().splitlines())
        for path in folder.glob("*.env")
    }
