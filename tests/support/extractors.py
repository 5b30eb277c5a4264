"""Extractors, with a tissue classifier that is made by hand."""

import numpy as np
import safetensors.torch
import torch

from slidegate.features.encoder import TileEncoder
from slidegate.features.extractor import Extractor
from slidegate.features.networks import TileNetwork
from slidegate.features.recipes import pin_encoder
from slidegate.features.store import Extraction, Weights
from slidegate.features.tissue import HEAD, TissueCard, TissueFilter
from slidegate.runtime.files import file_digest


def extractor_of(tiles, encoder="resnet18", classifier=None):
    """`classifier` is what `classifier_of` returned."""
    pinned, weights = pin_encoder(encoder)
    tissue, path = classifier if tiles.keep == "tumour" else (None, None)
    extraction = Extraction(tiles=tiles, encoder=pinned, precision="float32", tissue=tissue)
    return Extractor(extraction, Weights(weights, path))


def classifier_of(path, others, tumour, mpp):
    """A least-squares head on ResNet-18 that calls `others` STR and `tumour` TUM."""
    pinned, weights = pin_encoder("resnet18")
    size = tumour.shape[1]
    encoder = TileEncoder(pinned, weights, size=size, exact=True)
    features = encoder(np.concatenate([others, tumour]))[0].double().cpu()
    truth = torch.eye(2)[[0] * len(others) + [1] * len(tumour)].double()
    weight = (features.pinverse() @ truth).T.float().contiguous()
    head = {f"{HEAD}.weight": weight, f"{HEAD}.bias": torch.zeros(2)}
    safetensors.torch.save_file(TileNetwork(pinned.recipe, weights).body.state_dict() | head, path)
    network = pinned.model_copy(update={"weights_sha256": file_digest(path)})
    card = TissueCard(network=network, classes=["STR", "TUM"], size=size, mpp=mpp)
    return TissueFilter(classifier=card, tumour=["TUM"]), path
