"""A user's own model: a plain torch module that reads one bag, or a `BagModel`."""

from typing import Any

import torch
from torch import Tensor, nn

from slidegate.errors import InputError
from slidegate.models.batch import Batch, Layout
from slidegate.models.interface import BagModel, Blueprint, Output, Targets
from slidegate.study.running_code import blamed_on, class_of
from slidegate.study.user_code import Code

TILE_SCORES = "model"
"""The name of the attention that a plain module's scores for its tiles become."""
# Sizes that a model is unlikely to have as its number of outputs, and a bag of one tile.
_TRIAL_BAGS = (37, 1)


class UsersModel(BagModel):
    """Checks what the user's class returns, and reports its errors with their file and line."""

    replayable = False

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        if (code := blueprint.code) is None:
            raise InputError(f"The source of {blueprint.settings.name} is not at hand.")
        build = class_of(code)
        if not (isinstance(build, type) and issubclass(build, nn.Module)):
            raise InputError(f"{code.name} must be a subclass of torch.nn.Module.")
        self._code, self._sizes = code, {task: len(c) for task, c in blueprint.classes.items()}
        with blamed_on(code):
            if BagModel in build.__mro__:
                self.network: nn.Module = build(blueprint)
                self.term_weights = dict(getattr(self.network, "term_weights", {}))
            else:
                features, outputs = blueprint.features * (1 + blueprint.context), self._outputs
                arguments = blueprint.settings.arguments
                self.network = build(features=features, outputs=outputs, **arguments)
        self._try_out(blueprint)

    @property
    def _outputs(self) -> int:
        return sum(self._sizes.values())

    def prepare(self, labels: dict[str, Tensor]) -> None:
        if isinstance(self.network, BagModel):
            with blamed_on(self._code):
                self.network.prepare(labels)

    def forward(self, batch: Batch, targets: Targets | None = None) -> Output:
        if isinstance(self.network, BagModel):
            with blamed_on(self._code):
                output = self.network(batch, targets)
            return self._checked(output, len(batch.layout.lengths))
        tiles = batch.features
        if batch.context_features is not None:
            tiles = torch.cat([tiles, batch.context_features[batch.context_index]], dim=1)
        bags = tiles.split(list(batch.layout.lengths))
        with blamed_on(self._code):
            # Each gets a copy, since a model may change its input in place.
            answers = [self.network(bag.clone()) for bag in bags]
        rows, weights = zip(*map(self._read, answers, map(len, bags)), strict=True)
        logits = torch.stack(rows).split(list(self._sizes.values()), dim=1)
        attention = {} if weights[0] is None else {TILE_SCORES: torch.cat(weights)}
        return Output(dict(zip(self._sizes, logits, strict=True)), attention)

    def _read(self, answer: Any, tiles: int) -> tuple[Tensor, Tensor | None]:
        """Return one bag's logits (K,) and, if the model scores its tiles, their weights (N,)."""
        is_pair = isinstance(answer, tuple | list) and len(answer) == 2
        logits, scores = answer if is_pair else (answer, None)
        if not _is_vector(logits, self._outputs):
            raise _wrong(self._code, logits, tiles, f"{self._outputs} numbers, one for each class")
        if scores is None:
            return logits.flatten(), None
        if not _is_vector(scores, tiles):
            raise _wrong(self._code, scores, tiles, "a score for each tile as its second value")
        scores = scores.detach().flatten().float()
        are_weights = (scores >= 0).all() & ((scores.sum() - 1).abs() < 0.02)
        return logits.flatten(), torch.where(are_weights, scores, scores.softmax(dim=0))

    def _checked(self, output: Any, bags: int) -> Output:
        wanted = {task: (bags, size) for task, size in self._sizes.items()}
        logits = output.logits if isinstance(output, Output) else {}
        if {task: tuple(values.shape) for task, values in logits.items()} != wanted:
            raise InputError(f"{self._code.name} must return an Output with logits of {wanted}.")
        return Output(logits, output.attention, output.terms)

    @torch.no_grad()
    def _try_out(self, blueprint: Blueprint) -> None:
        """This also gives lazy layers their weights, before an optimiser or a file needs them."""
        self.eval()(_made_up(_TRIAL_BAGS, blueprint))
        self.train()


def require_sound(blueprint: Blueprint) -> None:
    """Refuse a user's model that cannot learn, or that would not be the same once it is stored."""
    model, twin = UsersModel(blueprint), UsersModel(blueprint)
    batch, code = _made_up(_TRIAL_BAGS[:1] * 2, blueprint), blueprint.code
    assert code is not None
    labels = dict.fromkeys(blueprint.classes, torch.tensor([0, 1]))
    model.prepare(labels)
    outputs = torch.cat(list(model(batch, Targets(labels)).logits.values()), dim=1)
    if not outputs.requires_grad:
        raise InputError(f"{code.name} cannot learn: its output does not depend on any weight.")
    with blamed_on(code):
        outputs.sum().backward()
        twin.load_state_dict(model.state_dict())
    with torch.no_grad():
        first, again, stored = (
            torch.cat(list(one.eval()(batch).logits.values()), dim=1)
            for one in (model, model, twin)
        )
    if not torch.allclose(first, again, atol=1e-4, equal_nan=True):
        raise InputError(
            f"{code.name} gives two answers for one bag. Use randomness, such as dropout, only "
            "while `self.training` is true."
        )
    if not torch.allclose(first, stored, atol=1e-4, equal_nan=True):
        raise InputError(
            f"{code.name} answers differently once it is saved and loaded. Make each tensor "
            "a parameter or a buffer (`register_buffer`), and keep lists of layers in a ModuleList."
        )


def _made_up(lengths: tuple[int, ...], blueprint: Blueprint) -> Batch:
    tiles = torch.randn(sum(lengths), blueprint.features)
    context = (tiles, torch.arange(len(tiles))) if blueprint.context else ()
    return Batch(Layout.of(lengths), tiles, *context)


def _is_vector(value: Any, size: int) -> bool:
    return isinstance(value, Tensor) and value.numel() == size == max(value.shape, default=1)


def _wrong(code: Code, value: Any, tiles: int, wanted: str) -> InputError:
    found = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
    return InputError(
        f"{code.name} returned {found} for a bag of {tiles} tiles. It must return {wanted}."
    )
