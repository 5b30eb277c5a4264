"""Time the demo's commands beside those of the last release, which git unpacks.

python -m benchmarks.release [--repeats N]
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from tests.support.released import install_release

TARGETS = {"demo": 1.7, "nothing to do": 6, "status": 6, "new seed": 1.7}


def seconds(*words: object) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, words)), check=True, capture_output=True)
    return time.perf_counter() - started


def times(program: Path, study: Path, *, has_status: bool) -> dict[str, float]:
    """The release has no `status` of a folder, so its run with nothing to do stands in."""
    found = {
        "demo": seconds(program, "demo", study),
        "nothing to do": seconds(program, "run", study),
    }
    found["status"] = seconds(program, "status", study) if has_status else found["nothing to do"]
    return found | {"new seed": seconds(program, "run", study, "--set", "training.seed=1")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1)
    repeats, ours = parser.parse_args().repeats, Path(sys.executable).with_name("slidegate")
    before, now = [], []
    with TemporaryDirectory() as scratch:
        release = install_release(Path(scratch, "release"))
        seconds(sys.executable, "-m", "compileall", "-q", Path(scratch, "release/source"))
        for turn in range(repeats):
            before.append(times(release, Path(scratch, f"before-{turn}"), has_status=False))
            now.append(times(ours, Path(scratch, f"now-{turn}"), has_status=True))
    missed = []
    for case, target in TARGETS.items():
        old, new = (median(run[case] for run in runs) for runs in (before, now))
        print(f"{case:14} {old:6.1f} s {new:6.1f} s {old / new:5.1f} times (target {target})")
        missed += [case] * (old / new < target)
    sys.exit(f"Missed the targets: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
