"""Contrastive training of an encoder, on any number of workers.

Every draw follows from the seed, the step and the row, and the networks stay in evaluation mode. So the number of
workers and the size of a chunk change nothing but the rounding, and a resumed training ends as a whole one would.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.data.reports import Report
from ladder_ray.models.descent import Checkpoints, Descent, Schedule
from ladder_ray.models.encoder import Encoder
from ladder_ray.training.augmentation import augmented, swapped
from ladder_ray.training.gradient_cache import Share, backward, gathered
from ladder_ray.training.loss import TextView, multi_view_loss
from ladder_ray.training.recipe import Recipe
from ladder_ray.training.retrieval import placements
from ladder_ray.training.towers import Layers, Tower, add_adapters

_FIRST_SCALE, _MOST_SCALE = 1 / 0.07, 100  # of the logits, as in CLIP. A trained model's own is too sharp to start with
_CONCEPT_SHARE = 0.5  # of the steps, in which an image is paired with one of its concepts and not its whole report


@dataclass(frozen=True)
class Pairs:
    """Rows of image and report. The texts are numbered: each distinct report, and each concept."""

    reports: Sequence[Report]
    concepts: Sequence[str]
    train: Ints
    held_out: Ints

    @cached_property
    def texts(self) -> list[str]:
        return list(dict.fromkeys(chain(self.concepts, (one.text for one in self.reports))))

    @cached_property
    def true_of(self) -> list[list[int]]:
        """For each row, the number of its report and then those of its concepts."""
        numbers, concepts = {text: at for at, text in enumerate(self.texts)}, set(self.concepts)
        return [[numbers[one.text], *sorted(numbers[text] for text in one.mentions & concepts)] for one in self.reports]

    @cached_property
    def held_out_reports(self) -> tuple[Ints, Ints]:
        """The numbers of the distinct held-out reports, and each held-out row's place among them."""
        return np.unique([self.true_of[row][0] for row in self.held_out], return_inverse=True)


class Adapted(nn.Module):
    """An encoder with its adapters, and all else of a training that a checkpoint must hold."""

    def __init__(self, encoder: Encoder, recipe: Recipe, seed: int) -> None:
        super().__init__()
        self.model, self.towers = encoder.model, [Layers.of(one, recipe.layers) for one in encoder.towers]
        self.merge: Callable[[], Any] = lambda: None
        if recipe.lora:
            with torch.random.fork_rng():
                torch.manual_seed(seed)
                self.merge = add_adapters(self.model, self.towers, recipe.rank)
        self.log_scale = nn.Parameter(torch.tensor(math.log(_FIRST_SCALE), device=encoder.device))
        self.trained = [one for one in self.parameters() if one.requires_grad]
        self.best = nn.Buffer(self.weights())
        self.best_auroc = nn.Buffer(torch.tensor(-1.0, dtype=torch.float64))
        self.best_epoch = nn.Buffer(torch.tensor(0))
        self.eval()

    def weights(self) -> Tensor:
        return torch.cat([one.detach().reshape(-1).cpu() for one in self.trained])

    @torch.no_grad()
    def take(self, weights: Tensor) -> None:
        for parameter, values in zip(self.trained, weights.split([one.numel() for one in self.trained]), strict=True):
            parameter.copy_(values.view(parameter.shape))


@dataclass(frozen=True)
class Result:
    weights: Floats  # of the best epoch, for `Adapted.take`
    epoch: int
    before: Floats  # (held-out images, their distinct reports): similarities
    after: Floats
    concept_scores: Floats  # (held-out images, concepts), after


class Trainer:
    def __init__(
        self,
        encoder: Encoder,
        pairs: Pairs,
        images: Mapping[int, Tensor] | Any,
        recipe: Recipe,
        seed: int,
        process_group: ProcessGroup,
    ) -> None:
        """`images[row]` gives an image's (channels, height, width) bytes."""
        self._encoder, self._pairs, self._images = encoder, pairs, images
        self._recipe, self._seed, self._group = recipe, seed, process_group
        self.adapted = Adapted(encoder, recipe, seed)
        self._image, self._text = map(Tower, self.adapted.towers, (self._run_images, self._run_texts))
        self._caches = any(one.frozen for one in self.adapted.towers) and not recipe.augment
        self._blank = torch.zeros(encoder.embed_texts([""]).shape[1], device=encoder.device)

    def fit(self, checkpoints: Checkpoints, cache_bytes: float) -> Result:
        """Train, or carry on from the last checkpoint. Each epoch ends with a test on the held-out pairs."""
        adapted, recipe = self.adapted, self._recipe
        warm_up = 1 / recipe.epochs if recipe.augment else None  # one epoch, in the paper
        schedule = Schedule(self._pairs.train, recipe.descent, self._seed, warm_up=warm_up)
        if self._caches:
            self._fill_caches(checkpoints, cache_bytes)
        before = self._similarities()[0]
        descent = Descent(adapted, [(adapted.trained, 1.0)], schedule, checkpoints, self._group)
        for step, rows in enumerate(schedule.batches(descent.start), descent.start):
            self.backward(rows, step)
            descent.step(step)
            epoch, steps_into = divmod(step + 1, schedule.steps_per_epoch)
            if not steps_into:
                self._keep_if_best(epoch)
            descent.record(step)
        adapted.take(adapted.best)
        return Result(adapted.best.numpy(), int(adapted.best_epoch), before, *self._similarities())

    def backward(self, rows: Ints, step: int) -> float:
        """Compute the gradient of one batch's loss, and return the loss."""
        device, views, true_of = self._blank.device, range(self._recipe.views), self._pairs.true_of
        drawn = [self._drawn_texts(rows, step, view) for view in views]
        same_report = torch.tensor([true_of[row][0] for row in rows], device=device)
        shares = [*(self._image_share(rows, step, view) for view in views), *(share for share, _, _ in drawn)]

        def loss_of(embeddings: Sequence[Tensor]) -> Tensor:
            texts = [
                TextView(embedded, torch.tensor(own, device=device), torch.tensor(true, device=device))
                for embedded, (_, own, true) in zip(embeddings[len(views) :], drawn, strict=True)
            ]
            scale = self.adapted.log_scale.exp().clamp(max=_MOST_SCALE)
            return multi_view_loss(embeddings[: len(views)], texts, same_report[:, None] == same_report, scale)

        return backward(shares, loss_of, self.adapted.trained, self._blank, self._recipe.chunk_size, self._group)

    def _share(self, embed: Callable[[Ints], Tensor], items: Ints) -> Share:
        """With a cache, an item always goes to the worker that holds it."""
        owners = (items if self._caches else np.arange(len(items))) % self._group.size
        return Share(lambda places: embed(items[places]), np.flatnonzero(owners == self._group.rank), len(items))

    def _image_share(self, rows: Ints, step: int, view: int) -> Share:
        if not self._recipe.augment:
            return self._share(self._image, rows)
        views: dict[int, Tensor] = {}  # kept for the second pass

        def embed(some: Ints) -> Tensor:
            for row in set(some.tolist()) - set(views):
                views[row] = augmented(self._images[row], np.random.default_rng([self._seed, step, view, row]))
            return self._embed_pixels(torch.stack([views[row] for row in some.tolist()]))

        return self._share(embed, rows)

    def _drawn_texts(self, rows: Ints, step: int, view: int) -> tuple[Share, Ints, Any]:
        """Return the distinct texts that the rows drew, each row's place among them, and which are true of which."""
        pairs, rng = self._pairs, np.random.default_rng([self._seed, step, view])
        choices = (pairs.true_of[row] for row in rows)
        chance = 0 if self._recipe.augment else _CONCEPT_SHARE  # two views of a text must say the same
        drawn = [rng.choice(one[1:]) if one[1:] and rng.random() < chance else one[0] for one in choices]
        numbers, firsts, places = np.unique(drawn, return_index=True, return_inverse=True)
        true = np.array([np.isin(numbers, pairs.true_of[row]) for row in rows])
        if not view:
            return self._share(self._text, numbers), places, true
        worded = [swapped(pairs.reports[row].statements, rng) for row in rows[firsts]]
        share = self._share(lambda some: self._embed_texts([worded[at] for at in some]), np.arange(len(worded)))
        return share, places, true

    def _fill_caches(self, checkpoints: Checkpoints, budget: float) -> None:
        counts = ((self._text, len(self._pairs.texts), 1 / 3), (self._image, len(self._pairs.reports), 2 / 3))
        done, total = 0, sum(count for _, count, _ in counts)
        for tower, count, share in counts:
            own = np.arange(self._group.rank, count, self._group.size)
            for size in tower.fill(own, self._recipe.chunk_size, share * budget):
                done += size * self._group.size
                if self._group.rank == 0:
                    checkpoints.note(min(done, total), total, "images and texts through the frozen layers")

    def _keep_if_best(self, epoch: int) -> None:
        adapted, auroc = self.adapted, placements(self._similarities()[0], self._pairs.held_out_reports[1]).mean()
        if auroc > adapted.best_auroc:
            adapted.best.copy_(adapted.weights())
            adapted.best_auroc.fill_(auroc)
            adapted.best_epoch.fill_(epoch)

    @torch.no_grad()
    def _similarities(self) -> tuple[Floats, Floats]:
        """Of the held-out images: to their distinct reports, and to the concepts."""
        pairs, size = self._pairs, self._recipe.chunk_size
        wanted = (pairs.held_out_reports[0], np.arange(len(pairs.concepts)))
        shares = (self._share(self._image, pairs.held_out), *map(partial(self._share, self._text), wanted))
        images, reports, concepts = (gathered(one, one.embedded(size), self._blank, self._group) for one in shares)
        return (images @ reports.T).cpu().numpy(), (images @ concepts.T).cpu().numpy()

    def _run_images(self, rows: Ints, wanted: bool) -> Tensor:
        if wanted:
            return self._embed_pixels(torch.stack([self._images[row] for row in rows.tolist()]))
        return self._embed_pixels(torch.zeros(len(rows), *self._encoder.preprocessing.input_size, dtype=torch.uint8))

    def _run_texts(self, numbers: Ints, _: bool) -> Tensor:
        return self._embed_texts([self._pairs.texts[number] for number in numbers])

    def _embed_pixels(self, pixels: Tensor) -> Tensor:
        with self._mixed_precision():
            return self._encoder.vectors(self._encoder.preprocessing.normalise(pixels.numpy(), self._encoder.device))

    def _embed_texts(self, texts: Sequence[str]) -> Tensor:
        with self._mixed_precision():
            return self._encoder.text_vectors(texts)

    def _mixed_precision(self) -> torch.autocast:
        return torch.autocast("cuda", torch.bfloat16, enabled=self._encoder.device.type == "cuda")
