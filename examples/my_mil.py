"""An attention model of your own. Name it in a study as `model: {name: "my_mil.py:MyMIL"}`."""

import torch


class MyMIL(torch.nn.Module):
    def __init__(self, features, outputs, hidden=128):
        super().__init__()
        self.embed = torch.nn.Sequential(torch.nn.Linear(features, hidden), torch.nn.ReLU())
        self.score = torch.nn.Sequential(
            torch.nn.Linear(hidden, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
        )
        self.classify = torch.nn.Linear(hidden, outputs)

    def forward(self, bag):  # (tiles, features)
        tiles = self.embed(bag)
        scores = self.score(tiles)[:, 0]
        pooled = scores.softmax(dim=0) @ tiles
        return self.classify(pooled), scores
