"""An encoder's two towers for training: which layers learn, and a cache of what the frozen ones below them give."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ladder_ray.core.arrays import Ints, chunks


def blocks_of(tower: nn.Module) -> nn.ModuleList | nn.Sequential | None:
    """Return a transformer's stack of layers, or None for a tower whose layers differ in shape, as a CNN's do."""

    def is_uniform(stack: nn.ModuleList | nn.Sequential) -> bool:
        shapes = {tuple(one.shape for one in block.parameters()) for block in stack}
        return len(shapes) == 1 and 2 * _size(stack) > _size(tower) - sum(map(_size, tables))

    tables = [one for one in tower.modules() if isinstance(one, nn.Embedding)]
    stacks = (one for one in tower.modules() if isinstance(one, nn.ModuleList | nn.Sequential) and len(one) > 1)
    return next(filter(is_uniform, stacks), None)


def _size(module: nn.Module) -> int:
    return sum(one.numel() for one in module.parameters())


@dataclass(frozen=True)
class Layers:
    """A tower's layers, of which the lowest are frozen. They must be found before the adapters change their shapes."""

    tower: nn.Module
    blocks: nn.ModuleList | nn.Sequential | None
    frozen: int

    @classmethod
    def of(cls, tower: nn.Module, adapted: int | None) -> "Layers":
        """`adapted` counts from the top, and is None for all."""
        blocks = blocks_of(tower)
        return cls(tower, blocks, 0 if adapted is None or blocks is None else max(0, len(blocks) - adapted))


def add_adapters(model: nn.Module, towers: Sequence[Layers], rank: int) -> Callable[[], Any]:
    """Put LoRA on the linear layers above each tower's frozen ones. Return a function that merges it in."""
    import peft

    # Attention reads the weights of its own projection, and never calls that layer.
    passed: set[nn.Module] = {one.out_proj for one in model.modules() if isinstance(one, nn.MultiheadAttention)}
    for layers in towers:
        if layers.frozen and layers.blocks:
            modules = list(layers.tower.modules())
            passed |= set(modules[: modules.index(layers.blocks[layers.frozen])])
    pointwise = (
        name
        for name, one in model.named_modules()
        if one not in passed and (isinstance(one, nn.Linear) or getattr(one, "kernel_size", None) == (1, 1))
    )
    config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules="|".join(map(re.escape, pointwise)))
    return peft.LoraModel(model, config, "default").merge_and_unload


class _ReachedError(Exception):
    """Ends a forward pass at the first layer that learns."""


class Tower:
    """Embeds items by their numbers. Those in the cache pass only through the layers that learn."""

    def __init__(self, layers: Layers, run: Callable[[Ints, bool], Tensor]) -> None:
        """`run(items, wanted)` is the whole forward pass. Unless the items' pixels are `wanted`, it may use blanks."""
        self._blocks, self._frozen, self._run = layers.blocks, layers.frozen, run
        self._cache: dict[int, Tensor] = {}

    def fill(self, items: Ints, chunk_size: int, budget: float) -> Iterator[int]:
        """Cache the frozen layers' output for these items, up to `budget` bytes. Yield each chunk's size."""
        for chunk in (items[at] for at in chunks(len(items) if self._frozen else 0, chunk_size)):
            hidden = self._below(chunk).cpu()
            if (budget := budget - hidden.nbytes) < 0:
                return
            self._cache.update(zip(chunk.tolist(), hidden, strict=True))
            yield len(chunk)

    def __call__(self, items: Ints) -> Tensor:
        if not self._frozen:
            return self._run(items, True)
        missing = np.array([item for item in items.tolist() if item not in self._cache], int)
        fresh = dict(zip(missing.tolist(), self._below(missing).cpu(), strict=True)) if len(missing) else {}
        hidden = torch.stack([fresh[item] if item in fresh else self._cache[item] for item in items.tolist()])
        with self._starting_from(hidden):
            return self._run(items, False)

    @torch.no_grad()
    def _below(self, items: Ints) -> Tensor:
        assert self._blocks
        reached = []

        def stop(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            reached.append(arguments[0])
            raise _ReachedError

        with self._blocks[self._frozen].register_forward_pre_hook(stop), suppress(_ReachedError):
            self._run(items, True)
        return reached[0]

    @contextmanager
    def _starting_from(self, hidden: Tensor) -> Iterator[None]:
        """The library's own forward pass runs, with its masks and its pooling, but over the upper layers alone."""
        assert self._blocks
        layers, first = self._blocks._modules, self._blocks[self._frozen]
        hook = first.register_forward_pre_hook(lambda _, arguments: (hidden.to(arguments[0]), *arguments[1:]))
        self._blocks._modules = {str(at): one for at, one in enumerate(list(layers.values())[self._frozen :])}
        try:
            yield
        finally:
            self._blocks._modules = layers
            hook.remove()
