"""Slides made of real colorectal patches (Kather et al. 2016), whose tissue and ink are known."""

import csv
from dataclasses import dataclass
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image

from tests.support.shared import SHARED

PATCHES = SHARED / "kather2016"
TILE, WIDTH, HEIGHT = 224, 13 * 224, 9 * 224
TINTS = {
    "clear": (1, 1, 1),
    "yellowed": (1, 0.97, 0.86),
    "browned": (0.95, 0.88, 0.72),
    "pink": (1, 0.93, 0.97),
    "bluish": (0.92, 0.95, 1),
}
# The share of red, green and blue light that passes.
INKS = {
    "green": (0.2, 0.7, 0.55),
    "blue": (0.15, 0.35, 0.85),
    "red": (0.9, 0.1, 0.15),
    "black": (0.12, 0.12, 0.12),
}
# Optical densities of two stains, which take the place of haematoxylin and eosin.
_HAEMATOXYLIN_AND_EOSIN = np.array([[0.65, 0.70, 0.29], [0.07, 0.82, 0.56]])
RESTAINS = {
    "DAB": [[0.65, 0.70, 0.29], [0.27, 0.57, 0.78]],
    "nuclear DAB": [[0.4, 0.85, 1.15], [0.15, 0.12, 0.05]],
    "counterstain alone": [[0.76, 0.6, 0.25], [0.08, 0.06, 0.03]],
    "trichrome": [[0.3, 0.8, 0.5], [0.85, 0.5, 0.15]],
}


@cache
def sources():
    """The patch files of each class and source slide."""
    found = {}
    with (PATCHES / "index.csv").open() as index:
        for row in csv.DictReader(index):
            found.setdefault((row["label"], row["source_slide"]), []).append(row["file"])
    return dict(sorted(found.items()))


def tissue_sources():
    return [source for source in sources() if source[0] != "08_EMPTY"]


@lru_cache(maxsize=1000)
def _patch(name):
    return np.asarray(Image.open(PATCHES / name).convert("RGB"))


def patches(source, width, height, seed=0):
    across, down = -(-width // 150), -(-height // 150)
    files = np.random.default_rng(seed).permutation(sources()[source])
    parts = [_patch(name) for name in np.resize(files, across * down)]
    rows = [np.hstack(parts[row * across : (row + 1) * across]) for row in range(down)]
    return np.vstack(rows)[:height, :width]


def stained(pixels, strength, restain=None):
    density = np.log(244 / np.arange(1, 257, dtype=np.float32)).clip(0)
    if restain is None:
        return cv2.LUT(pixels, (244 * np.exp(-strength * density)).astype(np.uint8))
    amounts = cv2.transform(cv2.LUT(pixels, density), np.linalg.pinv(_HAEMATOXYLIN_AND_EOSIN).T)
    mixed = cv2.transform(amounts.clip(0), np.array(RESTAINS[restain]).T)
    return (244 * np.exp(-strength * mixed)).astype(np.uint8)


@dataclass(frozen=True)
class Mosaic:
    pixels: np.ndarray
    """At 0.5 µm per pixel."""
    tissue: np.ndarray
    ink: np.ndarray

    def tally(self, coords):
        """How many tiles of each kind there are, and how many of them are among `coords`."""
        kept = np.zeros((HEIGHT // TILE, WIDTH // TILE), bool)
        kept[coords[:, 1] // TILE, coords[:, 0] // TILE] = True
        tissue, ink = (
            cv2.resize(mask * np.uint8(255), kept.shape[::-1], interpolation=cv2.INTER_AREA) / 255
            for mask in (self.tissue, self.ink)
        )
        near_ink = cv2.dilate(np.uint8(ink > 0), np.ones((3, 3))) > 0
        kinds = {"clean": (tissue >= 0.5) & ~near_ink, "glass": tissue == 0, "inked": ink >= 0.5}
        counts = {"kept": kept.sum()}
        for name, kind in kinds.items():
            counts |= {name: kind.sum(), f"{name} kept": (kind & kept).sum()}
        return counts


def mosaic(source, strength=1.0, tint="clear", ink=None, *, opaque=False, restain=None, seed=0):
    """A section on real glass. A stroke crosses both, and a dot of 0.1 mm lies on each."""
    pixels = patches(("08_EMPTY", "06"), WIDTH, HEIGHT, seed).copy()
    tissue, marks = np.zeros((2, HEIGHT, WIDTH), np.uint8)
    section = np.s_[TILE : 8 * TILE, TILE : 10 * TILE]
    pixels[section] = stained(patches(source, 9 * TILE, 7 * TILE, seed), strength, restain)
    tissue[section] = 1
    if ink:
        cv2.line(marks, (1700, 1500), (WIDTH, 1900), 1, 450)
        for centre in ((500, 500), (2600, 500)):
            cv2.circle(marks, centre, 100, 1, -1)
        light = np.full_like(pixels, 200) if opaque else pixels
        cv2.copyTo(cv2.multiply(light, (*INKS[ink], 0)), marks, pixels)
    return Mosaic(cv2.multiply(pixels, (*TINTS[tint], 0)), tissue > 0, marks > 0)
