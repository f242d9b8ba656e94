"""A bundle at work, for `predict` and for serving, by the same decoder and the same heads as the audit's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from ladder_ray.core.answers import Answer, Refusal
from ladder_ray.core.arrays import Floats
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.properties import by_name, measure
from ladder_ray.core.rules import Observed
from ladder_ray.core.settings import MAX_PIXELS
from ladder_ray.data.images import OversizedImageError, UnreadableImageError, decode
from ladder_ray.engine.blocks import NOT_FINITE
from ladder_ray.models.classifier import Network
from ladder_ray.models.view import Pixels, best_device
from ladder_ray.store.bundle import Bundle


@dataclass(frozen=True)
class Prepared:
    pixels: Pixels
    properties: Floats


class Predictor:
    def __init__(self, bundle: Bundle, device: torch.device | None = None) -> None:
        """It classifies a blank image, which warms it up and shows that the bundle's parts fit together."""
        backbone, blank = bundle.backbone, Image.new("RGB", (8, 8))
        self._bundle = bundle
        try:
            self._network = Network(backbone.module(), backbone.view, device or best_device())
            self._crop = backbone.view.cropper()
            (trial,) = self._answers([Prepared(self._crop(blank), measure(blank))])
            if isinstance(trial, Refusal):
                raise ValueError(trial.reason)
        except (InputError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # timm, PyTorch and NumPy raise many kinds
            raise InputError(f"The bundle is damaged: its parts do not fit together ({first_line(error)}).") from error

    def prepare(self, file: bytes, max_pixels: int = MAX_PIXELS) -> Prepared | Refusal:
        try:
            image = decode(file, max_pixels)
        except UnreadableImageError as error:
            return Refusal(str(error), isinstance(error, OversizedImageError))
        return Prepared(self._crop(image), measure(image))

    def answer(self, batch: Sequence[Prepared | Refusal]) -> list[Answer | Refusal]:
        """A refusal keeps its place, and does not touch the others."""
        good = [one for one in batch if isinstance(one, Prepared)]
        answers = iter(self._answers(good) if good else ())
        return [next(answers) if isinstance(one, Prepared) else one for one in batch]

    def _answers(self, batch: Sequence[Prepared]) -> list[Answer | Refusal]:
        bundle, features = self._bundle, self._network.embed_images(np.stack([one.pixels for one in batch]))
        finite = np.asarray(np.isfinite(features).all(axis=1))
        features = np.where(finite[:, None], features, 0)
        probabilities, heads = bundle.heads.probabilities(features), bundle.heads.route(features)
        labels = probabilities.argmax(axis=1)
        slices = bundle.slices_of(Observed(features, by_name(np.stack([one.properties for one in batch]))), labels)
        return [
            Answer(bundle.classes[label], float(probabilities[at, label]), int(heads[at]), tuple(slices[at]))
            if finite[at]
            else Refusal(NOT_FINITE)
            for at, label in enumerate(labels)
        ]
