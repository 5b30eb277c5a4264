"""Whether slides that were compressed again are found, and different patients are left alone.

    python -m benchmarks.copies DATA [--encoder NAME]

DATA holds glioma-regions/, whose slides have a few tiles each, and kather2016/, from which larger
slides are put together. Exits 1 if two patients are taken for copies, or a usual copy is missed.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import tifffile
from PIL import Image

from slidegate.features.bags import StoredBag, write_bag
from slidegate.features.copies import KnownSlides
from slidegate.features.embedding import SlideInput
from slidegate.slides.writing import encode_tiles, write_levels, write_slide
from slidegate.study.tiles import Tiles
from tests.support.extractors import extractor_of

USUAL = {"JPEG 90": ("jpeg", 90), "JPEG 70": ("jpeg", 70), "JPEG 2000": ("jpeg2000", 0)}
HARSH = {"JPEG 50": ("jpeg", 50), "JPEG 30": ("jpeg", 30)}
_SIDE = 15


def mosaics(patches: Path, folder: Path) -> dict[Path, str]:
    """Slides of 15 × 15 patches. They share no patch, but neighbours show the same tissue."""
    index = pd.read_csv(patches / "index.csv").query("label != '08_EMPTY'")
    names, slides = index.sort_values(["source_slide", "label"])["file"], {}
    for n in range(len(names) // _SIDE**2):
        parts = [Image.open(patches / name) for name in names[n * _SIDE**2 :][: _SIDE**2]]
        rows = [np.hstack(parts[start : start + _SIDE]) for start in range(0, len(parts), _SIDE)]
        write_slide(folder / f"mosaic-{n}.svs", np.vstack(rows), 2.0)
        slides[folder / f"mosaic-{n}.svs"] = str(n)
    return slides


def compressed_again(slide: Path, coding: str, quality: int, folder: Path) -> Path:
    pixels, target = tifffile.imread(slide), folder / f"{coding}-{quality}-{slide.name}"
    level = pixels.shape[1::-1], encode_tiles(pixels, coding, quality)
    write_levels(target, [level], 2.0, coding=coding)
    return target


def embedded(slides: list[Path], extractor, folder: Path) -> dict[str, StoredBag]:
    bags = {}
    for slide, result in zip(slides, extractor.embed(map(SlideInput.at, slides)), strict=True):
        if not result.problem:
            write_bag(folder / f"{slide.name}.h5", result.arrays, {})
            bags[slide.name] = StoredBag(folder / f"{slide.name}.h5")
    return bags


def measure(title: str, patients: dict[Path, str], step: int, extractor, folder: Path) -> bool:
    """Print a row of the table, copying every `step`th slide. Returns whether it is on target."""
    bags, owner = (
        embedded(list(patients), extractor, folder),
        {p.name: patients[p] for p in patients},
    )
    known, owners = KnownSlides(bags), np.array([owner[name] for name in bags])
    strangers = [known.likeness(bags[n], np.flatnonzero(owners == owner[n])) for n in bags]
    originals, caught = [slide for slide in list(patients)[::step] if slide.name in bags], {}
    for name, way in (USUAL | HARSH).items():
        copies = [compressed_again(slide, *way, folder) for slide in originals]
        found = {n: known.likeness(bag) for n, bag in embedded(copies, extractor, folder).items()}
        hits = sum(x.is_copy and n.endswith(x.original) for n, x in found.items())
        caught[name] = hits, len(found)
    false = sum(likeness.is_copy for likeness in strangers)
    cells = [f"{false} of {len(bags)}", f"{min(likeness.mismatch for likeness in strangers):.2f}"]
    cells += [f"{hits} of {size}" for hits, size in caught.values()]
    print(f"| {title} |", " | ".join(cells), "|", flush=True)
    return not false and all(caught[name][0] == caught[name][1] for name in USUAL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder", default="resnet50")
    arguments = parser.parse_args()
    # A limit below the mosaics' size, so that their bags are samples, as those of real slides are.
    extractor = extractor_of(Tiles(size=128, mpp=[2.0], limit=100), arguments.encoder)
    regions = {p: p.name[:12] for p in sorted(arguments.data.glob("glioma-regions/*/*.svs"))}
    print(
        "| slides | taken for another patient's | least mismatch |", " | ".join(USUAL | HARSH), "|"
    )
    print("| --- " * (3 + len(USUAL | HARSH)) + "|")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        larger = mosaics(arguments.data / "kather2016", folder)
        on_target = [
            measure("glioma-regions", regions, 13, extractor, folder),
            measure("mosaics", larger, 3, extractor, folder),
        ]
    sys.exit(int(not all(on_target)))


if __name__ == "__main__":
    main()
