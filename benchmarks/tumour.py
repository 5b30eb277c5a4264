"""The tissue classifier, and the LMP1 pipeline, on the colorectal patches of Kather et al. 2016.

    python -m benchmarks.tumour classifier TISSUE [--set KEY=VALUE ...]
    python -m benchmarks.tumour pipeline TISSUE [--set KEY=VALUE ...] [--keep FOLDER]

`pipeline` is a constructed check. Its slides are tiled together from patches that the classifier
never sees. Positive slides have brown rings in some tumour tiles; every slide has a random number
of the same rings in its other tiles.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pandas as pd
import yaml

from benchmarks.pipeline import timed
from slidegate.slides.writing import write_slide
from slidegate.study.setup import PRESETS

SIZE, MPP, GRID, TUMOUR = 150, 0.495, 8, "01_TUMOR"
# "Complex" stroma holds tumour cells, and empty patches are glass.
OTHERS = ["02_STROMA", "04_LYMPHO", "05_DEBRIS", "06_MUCOSA"]
COHORTS = {"internal": 101, "external": 60}


def write_study(folder: Path, patches: Path, **source: str) -> None:
    study = yaml.safe_load(PRESETS["lmp1"].read_text())
    study["tissue"] = {"patches": {"path": str(patches), "mpp": MPP} | source, "tumour": TUMOUR}
    study["tiles"] |= {"size": SIZE, "min_tissue": 0}
    study["cohorts"] = {n: {"role": n, "table": f"{n}.csv", "slides": n} for n in COHORTS}
    study["gate"] = [{"cohort": "external", "task": "lmp1", "metric": "auroc", "at_least": 0.75}]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.yaml").write_text(yaml.safe_dump(study | {"ablations": "lmp1"}))


def deal_patches(tissue: Path, folder: Path) -> dict[str, dict[str, list[Path]]]:
    """Give the classifier 60% of each class, and each cohort patches of its own."""
    pools, random = {name: {} for name in COHORTS}, np.random.default_rng(0)
    for kind in sorted(path for path in tissue.iterdir() if path.is_dir()):
        files = random.permutation(sorted(kind.glob("*.jpg")))
        learnt, *shares = np.split(files, [len(files) * 6 // 10, len(files) * 17 // 20])
        (folder / kind.name).mkdir(parents=True)
        for file in learnt:
            (folder / kind.name / file.name).symlink_to(file)
        for name, share in zip(COHORTS, shares, strict=True):
            pools[name][kind.name] = share
    return pools


def draw_slide(pool: dict, positive: bool, random: np.random.Generator) -> np.ndarray:
    tumour_share, distracting = random.uniform(0.15, 0.4), random.uniform(0, 0.7)
    tiles = []
    for place in random.permutation(GRID**2):
        is_tumour = place < tumour_share * GRID**2
        file = random.choice(pool[TUMOUR if is_tumour else random.choice(OTHERS)])
        tile = np.rot90(cv2.imread(file, cv2.IMREAD_COLOR_RGB), random.integers(4)).copy()
        if random.random() < (0.4 * positive if is_tumour else distracting):
            for centre in random.integers(10, SIZE - 10, (3, 2)).tolist():
                cv2.circle(tile, centre, 8, (130, 80, 40), 2, cv2.LINE_AA)
        tiles.append(tile)
    return np.vstack([np.hstack(row) for row in np.reshape(tiles, (GRID, GRID, SIZE, SIZE, 3))])


def construct(tissue: Path, folder: Path) -> None:
    pools, random = deal_patches(tissue, folder / "patches"), np.random.default_rng(1)
    for name, patients in COHORTS.items():
        ids = [f"{name}-{number:03}" for number in range(patients)]
        positive = np.arange(patients) % 4 == 1
        for slide, label in zip(ids, positive, strict=True):
            write_slide(folder / name / f"{slide}.svs", draw_slide(pools[name], label, random), MPP)
        table = {"patient": ids, "slide": ids, "Proportion": 70, "Intensity": 1 + positive}
        pd.DataFrame(table).to_csv(folder / f"{name}.csv", index=False)
    write_study(folder, Path("patches"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["classifier", "pipeline"])
    parser.add_argument("tissue", type=lambda path: Path(path).absolute())
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--keep", type=Path, help="a new folder for the study")
    arguments = parser.parse_args()
    overrides = [f"--set={override}" for override in arguments.set]
    with TemporaryDirectory() as scratch:
        study = arguments.keep or Path(scratch)
        if arguments.what == "pipeline":
            construct(arguments.tissue, study)
            timed("from patch folders to a verdict", "run", study, *overrides)
            return
        write_study(study, arguments.tissue)
        timed("patches split at random", "tissue", study, *overrides)
        write_study(study, arguments.tissue, slide=r"CRC-Prim-HE-(\d+)")
        timed("source slides held out", "tissue", study, *overrides)


if __name__ == "__main__":
    main()
