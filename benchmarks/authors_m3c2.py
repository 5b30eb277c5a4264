"""The cost of the M3C2 authors' training step, rebuilt from its description as a baseline.

Both magnifications are stacked into 5,000 tokens. Attention is Nyström's, in float32, with 16
heads, 256 landmarks and 6 iterations for the inverse. A step makes three forward and backward
passes: the markers, the histology, and both. The auxiliary losses are left out, in its favour.
"""

import torch
from nystrom_attention import NystromAttention
from torch import nn
from torch.nn import functional

WIDTH, FEATURES, TILES = 512, 1024, 2500


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.Sequential(
            nn.LayerNorm(WIDTH),
            NystromAttention(
                WIDTH, WIDTH // 16, 16, num_landmarks=256, pinv_iterations=6, dropout=0.1
            ),
        )
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            nn.Dropout(0.1),
            nn.Linear(4 * WIDTH, WIDTH),
        )

    def forward(self, tokens):
        tokens = tokens + self.attention(tokens)
        return tokens + self.mlp(tokens)


class Branch(nn.Module):
    def __init__(self, depths: list[int]) -> None:
        super().__init__()
        self.shared, self.own = (nn.Linear(FEATURES, WIDTH) for _ in range(2))
        self.stages = nn.ModuleList(nn.Sequential(*(Block() for _ in range(n))) for n in depths)
        self.scores = nn.Sequential(nn.Linear(WIDTH, 128), nn.Tanh(), nn.Linear(128, 1))
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, features):
        tokens, logits = self.shared(features).relu() + self.own(features).relu(), 0
        for stage in self.stages:
            tokens = stage(tokens)
            logits = logits + self.head((self.scores(tokens).softmax(1) * tokens).sum(1))
        return logits


def authors_step(bags: int, device: torch.device):
    """Return a function that takes one step on this many bags."""
    markers, histology = Branch([3, 2, 2]).to(device), Branch([3]).to(device)
    optimiser = torch.optim.Adam([*markers.parameters(), *histology.parameters()], lr=1e-4)
    features = torch.rand(bags, 2 * TILES, FEATURES, device=device)
    labels = torch.zeros(bags, dtype=torch.long, device=device)

    def step() -> None:
        for branches in ([markers], [histology], [markers, histology]):
            optimiser.zero_grad()
            functional.cross_entropy(sum(b(features) for b in branches), labels).backward()
            optimiser.step()

    return step
