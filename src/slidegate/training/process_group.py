"""The workers that train one model together. With one worker, nothing is exchanged."""

from dataclasses import dataclass
from typing import Self, TypeVar

import torch
from torch import Tensor, distributed, nn

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    """This worker's place among those that train one model."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Self:
        if distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, rows: list[T]) -> list[T]:
        """This worker's rows. None is repeated to even things out, so a share may be empty."""
        return rows[self.rank :: self.size]

    def add_up(self, values: Tensor) -> Tensor:
        """Sum a tensor over all workers, in place."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def add_up_gradients(self, model: nn.Module) -> None:
        if self.size == 1:
            return
        parameters = list(model.parameters())
        for parameter in parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        summed = self.add_up(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, part in zip(
            gradients, summed.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(part.view(gradient.shape))

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values
