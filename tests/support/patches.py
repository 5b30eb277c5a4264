"""Folders of small drawn patches."""

import numpy as np
from PIL import Image

COLOURS = {"TUM": (110, 60, 150), "STR": (230, 170, 200), "NORM": (120, 200, 140)}


def write_patches(folder, count=20, *, names=None, size=32, seed=0):
    """`names` maps each folder to the class whose colour it shows. Files are `s<slide>-<n>.png`."""
    random = np.random.default_rng(seed)
    for name, kind in (names or {kind: kind for kind in COLOURS}).items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = COLOURS[kind] + random.integers(-25, 25, (size, size, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(
                folder / name / f"s{number % 5}-{number}.png"
            )
    return folder
