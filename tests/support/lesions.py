"""Slides with a lesion at a known place, and a model that has learnt to find it."""

import cv2
import numpy as np

from slidegate.features.bags import Bag
from slidegate.features.embedding import SlideInput
from slidegate.features.networks import TileNetwork
from slidegate.features.recipes import pin_encoder
from slidegate.inference.card import ENCODER_FILE
from slidegate.inference.evidence import bag_rows
from slidegate.models.interface import Blueprint
from slidegate.slides.writing import write_slide
from slidegate.study.learning import Model
from slidegate.study.scheme import Scheme
from slidegate.study.tiles import Tiles
from slidegate.training.examples import Examples, HeldBag
from slidegate.training.loop import Trainer
from tests.support import bags
from tests.support.extractors import extractor_of
from tests.support.packages import package

TILE_MICRONS = 64
LESION_TILES = Tiles(size=64, mpp=[1, 2], limit=48, drop=[])
LESION = Scheme(
    tasks={
        "lesion": {"classes": ["absent", "present"], "blocks": 1},
        "benign": {"classes": ["no", "yes"], "blocks": 1, "role": "histology"},
    }
)


def lesion_slide(width, height, lesion=None, *, mpp=0.5, seed=0):
    """Stroma on glass, with dense nuclei in the box `lesion`. Lengths are in µm."""
    random = np.random.default_rng(seed)
    pixels = np.full((round(height / mpp), round(width / mpp), 3), (243, 243, 245), np.uint8)

    def stain(box, microns_each):
        x, y, across, down = (round(length / mpp) for length in box)
        part = pixels[y : y + down, x : x + across]
        part[...] = (226, 168, 200)
        count = int(box[2] * box[3] / microns_each)
        for place in (random.random((count, 2)) * (across, down)).astype(int).tolist():
            cv2.circle(part, place, round(3 / mpp), (84, 48, 130), -1)

    stain((0, 0, width - TILE_MICRONS, height), 500)
    if lesion:
        stain(lesion, 50)
    return pixels


def lesion_model(folder):
    """Trained for a moment to call a bag `lesion: present` if a few of its tiles are dense."""
    extractor = extractor_of(LESION_TILES.model_copy(update={"limit": None}))
    path, random = folder.with_suffix(".svs"), np.random.default_rng(2)
    write_slide(path, lesion_slide(2112, 1280, (0, 0, 512, 1280), seed=99), 0.5)
    (embedded,) = extractor.embed([SlideInput.at(path)])
    tiles, dense = Bag.of(embedded.arrays), embedded.arrays["coords"][:, 0] < 1024

    def examples(count):
        ill = np.arange(count) % 2
        parts = [(np.flatnonzero(dense), 2), (np.flatnonzero(~dense), 14)]
        rows = [np.hstack([random.choice(*part) for part in parts[1 - own :]]) for own in ill]
        held = [HeldBag(bag_rows(tiles, own)) for own in rows]
        return Examples(held, {"lesion": ill, "benign": 1 - ill}, np.arange(count))

    model = Model(**bags.MODEL)
    blueprint = Blueprint(scheme=LESION, settings=model, features=512, context=True)
    train = examples(96)
    trainer = Trainer(blueprint, bags.training(epochs=3, learning_rate=2e-3, seed=2), train)
    classifier, _ = trainer.fit(examples(16))
    extraction = extractor.extraction.model_copy(update={"tiles": LESION_TILES})
    package(folder, [classifier], [own.bag for own in train.bags], extraction)
    TileNetwork(extraction.encoder.recipe, pin_encoder("resnet18")[1]).save(folder / ENCODER_FILE)
    return folder
