"""What the reader makes of a few drawn slides: masks, tiles and features, summed up in numbers.

Bags are reused until READER_VERSION changes, so it must change whenever these do. Then run

    python -m tests.support.golden
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import tifffile

from slidegate.features.embedding import SlideInput
from slidegate.slides.formats import READER_VERSION
from slidegate.slides.writing import write_slide
from slidegate.study.tiles import Tiles
from tests.support.extractors import extractor_of
from tests.support.mosaics import INKS
from tests.support.slides import glass, read_all, tissue, write_dicom

RECORD = Path(__file__).with_suffix(".json")
# Processors round differently, so pixels and features may stray this far.
TOLERANCES = {"coords": 0, "mask": 0.0005, "tiles": 0.1, "features": 0.01}


def marked_section():
    """At 2 µm per pixel: dark, pale and blurred tissue, four inks, and yellowed glass."""
    pixels = glass(1024, 768)
    for column, strength in enumerate([0.15, 1, 1.8]):
        pixels[64:700, 64 + 256 * column :][:, :256] = tissue(256, 636, 2, strength=strength)
    pixels[560:700, 64:832] = cv2.GaussianBlur(pixels[560:700, 64:832], (0, 0), 3)
    for row, ink in enumerate(INKS.values()):
        stroke = pixels[90 + 120 * row :][:70, 500:1000]
        stroke[:] = stroke * ink
    return (pixels * (1, 0.97, 0.86)).astype(np.uint8)


def slides(folder):
    """Yield each slide's name, path and tiling."""
    write_slide(folder / "marked.svs", marked_section(), 2)
    yield "marked", folder / "marked.svs", Tiles(size=32, mpp=[2, 4], limit=16)
    small = Tiles(size=64, limit=4)
    scans = {0.25: "jpeg", 0.2277: "jpeg_rgb", 0.46: "jpeg2000_ycbcr", 0.54: "jpeg2000"}
    for mpp, coding in scans.items():
        write_slide(folder / f"{coding}.svs", tissue(600, 300, mpp), mpp, coding=coding)
        yield coding, folder / f"{coding}.svs", small
    yield "macenko", folder / "jpeg.svs", small.model_copy(update={"stain": "macenko"})
    write_dicom(folder / "dicom", tissue(600, 300), 0.5)
    yield "dicom", folder / "dicom", small
    tifffile.imwrite(folder / "a.ome.tif", tissue(300, 300), metadata={"PhysicalSizeX": 0.5})
    yield "ome", folder / "a.ome.tif", small


def observe(folder):
    found = {}
    for name, path, tiles in slides(folder):
        plan, images, contexts = read_all(path, **tiles.model_dump())
        (embedded,) = extractor_of(tiles).embed([SlideInput.at(path)])
        masks = plan.mask.tissue, plan.mask.spoiled
        pixels = np.array([*images.values(), *contexts.values()], float)
        features = np.vstack([embedded.arrays[key] for key in ("features", "context_features")])
        numbers = {
            "coords": plan.coords.ravel(),
            "mask": [band.mean() for mask in masks for band in np.array_split(mask, 6)],
            # The steps between pixels show a shift or a blur that the mean colour would hide.
            "tiles": [*pixels.mean((0, 1, 2)), *np.abs(np.diff(pixels, axis=1)).mean((1, 2, 3))],
            "features": features.astype(float).mean(axis=0)[::32],
        }
        found |= {f"{name} {kind}": np.round(own, 4).tolist() for kind, own in numbers.items()}
    return found


def differences(found, recorded):
    def agree(key):
        tolerance = TOLERANCES[key.split()[-1]]
        same_size = len(found.get(key, [])) == len(recorded.get(key, []))
        return same_size and np.allclose(found[key], recorded[key], rtol=0, atol=tolerance)

    return [key for key in found | recorded if not agree(key)]


def record():
    with TemporaryDirectory() as folder:
        found = observe(Path(folder))
    before = json.loads(RECORD.read_text())
    if before.pop("reader version") >= READER_VERSION and (changed := differences(found, before)):
        sys.exit(f"Raise READER_VERSION first. These changed: {', '.join(changed)}.")
    lines = [
        f' "{key}": {own}' for key, own in ({"reader version": READER_VERSION} | found).items()
    ]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
