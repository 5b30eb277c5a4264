import pytest

from slidegate.features.encoder import TileEncoder
from slidegate.features.recipes import pin_encoder


@pytest.fixture(scope="session")
def encoder():
    return TileEncoder(*pin_encoder("resnet18"), size=64, exact=True)
