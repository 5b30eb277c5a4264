"""The image side of CONCH (Lu et al. 2024), up to the features that its authors give to MIL."""

import timm
import torch
from torch import Tensor, nn

_WIDTH, _FEATURES, _HEADS = 768, 512, 8


class ConchImages(nn.Module):
    """A ViT-B/16 whose tokens one learnt query pools. The parts are named as in its checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = timm.create_model(
            "vit_base_patch16_224",
            img_size=448,
            num_classes=0,
            global_pool="",
            dynamic_img_size=True,
        )
        self.attn_pool_contrast = _QueryPool()
        self.ln_contrast = nn.LayerNorm(_FEATURES)

    def forward(self, tiles: Tensor) -> Tensor:
        features: Tensor = self.ln_contrast(self.attn_pool_contrast(self.trunk(tiles)))
        return features


class _QueryPool(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(1, _FEATURES))
        self.ln_q, self.ln_k = nn.LayerNorm(_FEATURES), nn.LayerNorm(_WIDTH)
        self.attn = nn.MultiheadAttention(
            _FEATURES, _HEADS, kdim=_WIDTH, vdim=_WIDTH, batch_first=True
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, N, 768) to (B, 512)"""
        queries, keys = self.ln_q(self.query).expand(len(tokens), 1, -1), self.ln_k(tokens)
        pooled: Tensor = self.attn(queries, keys, keys, need_weights=False)[0]
        return pooled[:, 0]
