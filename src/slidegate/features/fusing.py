"""Rewrites convolutional networks to do the same in fewer passes over memory."""

from itertools import pairwise
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

# Families whose batch norms are known to read the convolution declared just before them.
_CONV_THEN_NORM = {
    "timm.models.resnet",
    "timm.models.efficientnet",
    "timm.models._efficientnet_blocks",
}


def fold_batch_norms(network: nn.Module) -> bool:
    """Merge each batch norm into the convolution that feeds it. Says whether there was any."""
    folded = False
    for parent in list(network.modules()):
        if type(parent).__module__ not in _CONV_THEN_NORM:
            continue
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in pairwise(children):
            if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))
                folded = True
    return folded


def fuse_for_cudnn(network: nn.Module) -> None:
    """After folding: run each convolution of a plain ResNet block with its sum and its ReLU."""
    for parent in list(network.modules()):
        for name, block in parent.named_children():
            if type(block) in {BasicBlock, Bottleneck} and _is_plain(block):
                setattr(parent, name, _FusedBlock(block))


def _is_plain(block: nn.Module) -> bool:
    parts = [part for name, part in block.named_children() if name != "downsample"]
    return all(type(part) in {nn.Conv2d, nn.ReLU, nn.Identity} for part in parts)


class _FusedBlock(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.shortcut = block.downsample or nn.Identity()
        self.convolutions = [part for part in block.children() if type(part) is nn.Conv2d]

    def forward(self, values: Tensor) -> Tensor:
        shortcut, (*first, last) = self.shortcut(values), self.convolutions
        for conv in first:
            values = torch.cudnn_convolution_relu(values, conv.weight, conv.bias, *_geometry(conv))
        return torch.cudnn_convolution_add_relu(
            values, last.weight, shortcut, 1, last.bias, *_geometry(last)
        )


def _geometry(conv: nn.Conv2d) -> tuple[Any, Any, Any, int]:
    return conv.stride, conv.padding, conv.dilation, conv.groups
