from torch import nn
from torchmil.models import ABMIL


class TorchmilABMIL(nn.Module):
    def __init__(self, features, outputs, **arguments):
        super().__init__()
        self.model = ABMIL(in_shape=(features,), **arguments)
        self.model.classifier = nn.Linear(features, outputs)  # torchmil's own has one output.

    def forward(self, bag):
        return self.model(bag[None], return_att=True)
