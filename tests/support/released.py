"""The last release, installed beside this checkout with the same libraries."""

import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

COMMIT = "6c2aeaa"
ROOT = Path(__file__).parents[2]


def has_release():
    words = ["git", "-C", ROOT, "cat-file", "-e", COMMIT]
    return subprocess.run(words, capture_output=True).returncode == 0


def install_release(folder):
    """Unpack it into `folder`/source. Returns its `slidegate` program."""
    source, environment = folder / "source", folder / "environment"
    source.mkdir(parents=True)
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", COMMIT])
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    paths = [
        *(source / name for name in ("src", "components", "pipelines")),
        sysconfig.get_path("purelib"),
    ]
    (packages / "release.pth").write_text("\n".join(map(str, paths)))
    scripts = tomllib.loads((source / "pyproject.toml").read_text())["project"]["scripts"]
    for name, target in scripts.items():
        module, function = target.split(":")
        script = environment / "bin" / name
        script.write_text(f"#!{environment}/bin/python\nimport {module}\n{module}.{function}()\n")
        script.chmod(0o755)
    return environment / "bin/slidegate"
