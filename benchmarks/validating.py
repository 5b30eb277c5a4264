"""Time `slidegate validate` from nothing, then again with nothing changed.

Run: python benchmarks/validating.py [--rows 30000] [--tables FOLDER] [--only slides]

`--tables` holds the M3C2 authors' three workbooks, and adds the glioma preset. The generated
slides are a few bytes each, so this measures everything but the reading of large files.
"""

import argparse
import os
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

STUDY = """\
name: benchmark
labels: who2021-glioma
cohorts:
  internal: {role: internal, table: table.csv, slides: slides}
"""
HEADER = "patient,IDH status,1p/19q,CDKN2A,CDKN2B,2016 grade,hospital"
LABELS = [
    "WT,intact,-2,-2,G4",
    "mutant,codel,0,0,G2",
    "mutant,intact,-2,0,G3",
    "mutant,intact,0,0,G2",
]


def slidegate(*arguments: object) -> str:
    """Run a command, and return its wall time and the CPU time of all its processes."""
    command = [f"{sysconfig.get_path('scripts')}/slidegate", *map(str, arguments)]
    started, before = time.perf_counter(), os.times()
    done = subprocess.run(command, capture_output=True, text=True)
    wall, after = time.perf_counter() - started, os.times()
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    return f"{wall:.1f} s ({cpu:.1f} s CPU)"


def generate(folder: Path, rows: int, *, names_slides: bool) -> None:
    (folder / "slides").mkdir(parents=True)
    lines = [HEADER + ",file" * names_slides]
    for number in range(rows):
        name = f"H21-{number} A2 HE - 2021-03-04.ndpi"
        (folder / "slides" / name).write_text(name)
        cells = f"H21-{number},{LABELS[number % len(LABELS)]},hospital {number % 7}"
        lines.append(cells + f",{name}" * names_slides)
    (folder / "table.csv").write_text("\n".join(lines))
    (folder / "study.yaml").write_text(STUDY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--tables", type=Path)
    parser.add_argument("--only", choices=["preset", "slides", "patients"])
    options = parser.parse_args()
    if options.only == "preset" and not options.tables:
        parser.error("the preset needs --tables")
    cases = ["preset"] * bool(options.tables) + ["slides", "patients"]
    for case in [options.only] if options.only else cases:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / case
            if case == "preset":
                slidegate("init", folder, "--tables", options.tables)
            else:
                generate(folder, options.rows, names_slides=case == "slides")
            first, second = slidegate("validate", folder), slidegate("validate", folder)
            print(f"{case:9} from nothing {first}, unchanged {second}", flush=True)


if __name__ == "__main__":
    main()
