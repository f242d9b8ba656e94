"""Classify images with a bundle, for `predict` and for serving. The decoder and the heads are the audit's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from ladder_ray.core.answers import Answer, Refusal
from ladder_ray.core.arrays import Floats
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.limits import MAX_PIXELS
from ladder_ray.core.properties import MEASURES, by_name, measure
from ladder_ray.core.scorers import Observed
from ladder_ray.data.images import OversizedImageError, UnreadableImageError, decode
from ladder_ray.engine.blocks import NOT_FINITE
from ladder_ray.models.preprocessing import Pixels
from ladder_ray.run.bundle import Bundle, BundledTask


@dataclass(frozen=True)
class Prepared:
    pixels: Pixels
    properties: Floats


class Predictor:
    def __init__(self, bundle: Bundle, device: torch.device | None = None) -> None:
        """It classifies a blank image, which warms it up and shows that the bundle's parts fit together."""
        backbone, blank = bundle.backbone, Image.new("RGB", (8, 8))
        if backbone is None:
            raise InputError("This bundle was made from features alone, so it has no network to run on images.")
        self._bundle = bundle
        scorers = [known.scorer for task in bundle.tasks for known in task.slices]
        scorers += [cause.scorer for task in bundle.tasks for cause in task.causes if cause.scorer]
        self._measured = any("measures" in scorer.reads for scorer in scorers)
        try:
            self._network = backbone.build(device)
            self._crop = backbone.preprocessing.cropper()
            (trial,) = self._answers([Prepared(self._crop(blank), measure(blank))])
            if isinstance(trial, Refusal):
                raise ValueError(trial.reason)
        except (InputError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # timm, PyTorch and NumPy raise many kinds
            raise InputError(f"The bundle is damaged: its parts do not fit together ({first_line(error)}).") from error

    def prepare(self, file: bytes, max_pixels: int = MAX_PIXELS) -> Prepared | Refusal:
        try:
            image = decode(file, max_pixels, self._bundle.decoding)
        except UnreadableImageError as error:
            return Refusal(str(error), isinstance(error, OversizedImageError))
        return Prepared(self._crop(image), measure(image) if self._measured else np.zeros(MEASURES, np.float32))

    def answer(self, batch: Sequence[Prepared | Refusal]) -> list[Answer | Refusal]:
        """An answer for each prepared image. A refusal stays in its place in the list."""
        good = [one for one in batch if isinstance(one, Prepared)]
        answers = iter(self._answers(good) if good else ())
        return [next(answers) if isinstance(one, Prepared) else one for one in batch]

    def _answers(self, batch: Sequence[Prepared]) -> list[Answer | Refusal]:
        features = self._network.embed_images(np.stack([one.pixels for one in batch]))
        return answers_for(self._bundle, features, by_name(np.stack([one.properties for one in batch])))


def answers_for(bundle: Bundle, features: Floats, properties: Mapping[str, Floats]) -> list[Answer | Refusal]:
    finite = np.asarray(np.isfinite(features).all(axis=1))
    observed = Observed(np.where(finite[:, None], features, 0), properties)
    by_image = zip(*(_of_task(task, observed) for task in bundle.tasks), strict=True)
    answers = (_joined(bundle, each) if bundle.is_multi_label else each[0] for each in by_image)
    return [answer if usable else Refusal(NOT_FINITE) for answer, usable in zip(answers, finite, strict=True)]


def _of_task(task: BundledTask, observed: Observed) -> list[Answer]:
    (labels, probabilities), heads = task.heads.answers(observed.features), task.heads.route(observed.features)
    slices = task.slices_of(observed)
    causes = task.causes_of(observed, slices)
    flags = [tuple(dict.fromkeys(name for name, flagged in own if flagged)) for own in slices]  # two may share a name
    answers = [
        Answer(task.classes[label], float(probabilities[at, label]), int(heads[at]), flags[at], {}, causes[at])
        for at, label in enumerate(labels)
    ]
    if task.abstain is None:
        return answers
    confidences, flagged = task.heads.leanings(observed.features).max(axis=1), np.array([*map(bool, flags)])
    abstains = task.abstain.abstains(confidences, flagged).tolist()
    return [replace(answer, abstain=abstain) for answer, abstain in zip(answers, abstains, strict=True)]


def _joined(bundle: Bundle, answers: Sequence[Answer]) -> Answer:
    pairs = list(zip(bundle.tasks, answers, strict=True))
    outputs = {output.classes[1]: answer for output, answer in pairs}
    slices = tuple(name for output, answer in pairs for name in bundle.names_of(output, answer.slices))
    label = "|".join(name for name, answer in outputs.items() if answer.label == name)
    causes = tuple(one for answer in answers for one in answer.causes)
    ruled = [answer.abstain for answer in answers if answer.abstain is not None]
    confidence = min(answer.confidence for answer in answers)
    return Answer(label, confidence, 0, slices, outputs, causes, any(ruled) if ruled else None)
