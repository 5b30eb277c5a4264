"""Time the commands that users wait for, from nothing.

    python -m benchmarks.pipeline commands|lmp1|rows|trials [--keep FOLDER]
    python -m benchmarks.pipeline regions GLIOMA_REGIONS [--keep FOLDER]

`commands` runs the demo, then each command on it. `rows` is a study of 35,000 slides and `trials`
one of 100 trials, both on tiny imported bags, so that all but the arithmetic is what is timed.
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

from tests.support.studies import imported_study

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


def commands(study: Path) -> None:
    timed("--help", "--help")
    timed("init", "init", study.with_name("new"))
    timed("demo", "demo", study)
    for name in ("run", "validate", "split", "embed", "train", "compare", "gate", "promote"):
        timed(f"{name}, with nothing changed", name, study)
    timed("run with another seed", "run", study, "--set", "training.seed=1")
    timed("rollback", "rollback", study)
    timed("evaluate", "evaluate", study)
    slides, out = study / "synthetic/external", study.with_name("out")
    timed("predict, one slide", "predict", study, min(slides.iterdir()), "--out", out / "one")
    timed("predict, 54 slides", "predict", study, slides, "--out", out / "all")


def lmp1(study: Path) -> None:
    timed("demo", "demo", study, "--preset", "lmp1")


def imported(study: Path, sizes: dict[str, int], **settings: object) -> None:
    imported_study(study, sizes, **settings)
    timed("first run", "run", study)
    timed("second run", "run", study)


def rows(study: Path) -> None:
    imported(study, {"internal": 30_000, "external": 5_000}, training={"epochs": 1})


def trials(study: Path) -> None:
    ablations = {f"dropout_{n}": {"model.dropout": n / 20} for n in range(3, 12)}
    training = {"epochs": 2, "repeats": 2, "learning_rate": 0.003}
    sizes = {"internal": 400, "external": 200}
    imported(study, sizes, split={"folds": 5}, training=training, ablations=ablations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases = {case.__name__: case for case in (commands, lmp1, rows, trials)}
    parser.add_argument("what", choices=[*cases, "regions"])
    parser.add_argument("slides", nargs="?", type=Path)
    parser.add_argument("--keep", type=Path, help="a new folder for the study")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        study = arguments.keep or Path(scratch, "study")
        if arguments.what in cases:
            cases[arguments.what](study)
        else:
            regions(arguments.slides, study)


if __name__ == "__main__":
    main()
