"""What the tissue mask keeps of real tissue, glass and ink.

    python -m benchmarks.masks [--seed N] [--pictures FOLDER]

Each class and source slide of Kather et al. 2016 becomes a section on real glass, at five strengths
of H&E and in four other stains, with a random tint and ink. It is saved as an Aperio slide and
planned with the default settings. The patches are read from ../shared/data.
"""

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from slidegate.slides.grid import survey_slide
from slidegate.slides.opening import open_slide
from slidegate.slides.pictures import qc_picture
from slidegate.slides.writing import write_slide
from slidegate.study.tiles import Tiles
from tests.support.mosaics import INKS, RESTAINS, TILE, TINTS, mosaic, tissue_sources

STRENGTHS = (0.3, 0.6, 1.0, 1.3, 1.6)
LEAST_TISSUE_KEPT, MOST_GLASS = 0.95, 0.02


def tallies(seed: int, path: Path, pictures: Path | None) -> dict[str, Counter[str]]:
    """The tile counts of all mosaics, and of those that share a class, stain, tint or ink."""
    random, groups = np.random.default_rng(seed), defaultdict(Counter)
    for source in tissue_sources():
        stains = [(strength, None) for strength in STRENGTHS]
        for strength, restain in stains + [(random.choice(STRENGTHS), own) for own in RESTAINS]:
            tint, ink = random.choice(list(TINTS)), random.choice([None, *INKS])
            options = {"opaque": random.random() < 0.3, "seed": random.integers(2**31)}
            made = mosaic(source, strength, tint, ink, restain=restain, **options)
            write_slide(path, made.pixels, 0.5)
            with open_slide(path) as slide:
                survey = survey_slide(slide, Tiles())
            coords = np.argwhere(survey.usable)[:, ::-1] * TILE
            stain = restain or f"H&E × {strength}"
            names = [source[0], f"source {source[1]}", stain, f"{tint} glass", f"ink: {ink}"]
            for name in ("all", *names):
                groups[name].update(made.tally(coords))
            if pictures:
                qc_picture(survey, coords).save(pictures / f"{' '.join(names)}.jpg")
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pictures", type=Path)
    arguments = parser.parse_args()
    if arguments.pictures:
        arguments.pictures.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        groups = tallies(arguments.seed, Path(scratch, "mosaic.svs"), arguments.pictures)
    print(f"{'':20} clean tissue kept  glass among kept  inked tiles kept")
    missed = []
    for name, counts in sorted(groups.items()):
        tissue, glass = (
            counts["clean kept"] / counts["clean"],
            counts["glass kept"] / counts["kept"],
        )
        inked = counts["inked kept"] / max(counts["inked"], 1)
        print(f"{name:20} {tissue:17.1%} {glass:17.1%} {inked:17.1%}")
        missed += [name] * bool(tissue < LEAST_TISSUE_KEPT or glass >= MOST_GLASS)
    sys.exit(f"Missed the targets: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
