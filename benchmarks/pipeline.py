"""Time the commands that users wait for, from nothing.

    python -m benchmarks.pipeline demo
    python -m benchmarks.pipeline regions GLIOMA_REGIONS [--keep FOLDER]

GLIOMA_REGIONS holds internal.csv, external.csv and a folder of slides for each.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

STUDY = """\
name: glioma-regions
labels: who2021-glioma
cohorts:
  internal: {{role: internal, table: internal.csv, slides: "{slides}/internal"}}
  external: {{role: external, table: external.csv, slides: "{slides}/external"}}
tiles: {{size: 128, mpp: [2.0, 4.0]}}
encoder: resnet50
model: {{name: m3c2, width: 128}}
gate:
  - {{cohort: external, task: idh, metric: auroc, at_least: 0.70}}
"""


def timed(title: str, *words: object) -> None:
    print(f"\n## {title}", flush=True)
    started = time.perf_counter()
    code = subprocess.call([Path(sys.executable).with_name("slidegate"), *map(str, words)])
    print(f"## {title}: {time.perf_counter() - started:.1f} s, exit code {code}", flush=True)


def regions(slides: Path, study: Path) -> None:
    study.mkdir(parents=True)
    (study / "study.yaml").write_text(STUDY.format(slides=slides.absolute()))
    for name in ("internal.csv", "external.csv"):
        shutil.copyfile(slides / name, study / name)
    timed("first run", "run", study)
    timed("second run", "run", study)

    table = pd.read_csv(study / "internal.csv", dtype=str)
    labels = table.drop(columns="WSI_ID").groupby("Patient ID").first()
    shuffled = labels.sample(frac=1, random_state=0).set_axis(labels.index)
    table[["Patient ID", "WSI_ID"]].join(shuffled, on="Patient ID").to_csv(study / "shuffled.csv")
    timed("shuffled labels", "run", study, "--set", "cohorts.internal.table=shuffled.csv")
    timed("both suites", "compare", study, "--set", "ablations=[paper, baselines]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["demo", "regions"])
    parser.add_argument("slides", nargs="?", type=Path)
    parser.add_argument("--keep", type=Path, help="a new folder for the study")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        study = arguments.keep or Path(scratch, "study")
        if arguments.what == "demo":
            timed("help", "--help")
            timed("demo", "demo", study)
        else:
            regions(arguments.slides, study)


if __name__ == "__main__":
    main()
