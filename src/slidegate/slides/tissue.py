"""Where the tissue is."""

import numpy as np

from slidegate.slides.units import Mask, MicronsPerPixel, Rgb


def tissue_mask(pixels: Rgb, mpp: MicronsPerPixel) -> Mask:
    return np.asarray(np.ptp(pixels, axis=2) > 10)
