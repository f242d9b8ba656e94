"""What the viewer works out from a run's features and its networks. Each is loaded when it is first asked for."""

from __future__ import annotations

import base64
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.errors import InputError
from ladder_ray.data.images import jpeg
from ladder_ray.lifecycle.similarity import FeatureIndex
from ladder_ray.run.command_results import Probe
from ladder_ray.run.findings import Findings, Record
from ladder_ray.run.kept import KeptSlice
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.shards import Shards
from ladder_ray.run.state import read_state

if TYPE_CHECKING:
    from ladder_ray.lifecycle.finished_run import FinishedRun
    from ladder_ray.models.preprocessing import Pixels
    from ladder_ray.models.running import ImageModel

_SIDE, _NEIGHBOURS, _BATCH = 512, 12, 16
_CLEAR_FALL = 0.25  # in logits. The map is at its brightest only from there, so that a faint one looks faint
# Whatever may load a model takes turns. Two threads cannot import transformers at once, and a process has one Ray.
MODEL_LOCK = threading.RLock()


@dataclass(frozen=True)
class Commands:
    """What the viewer borrows from the commands, which lie above it. The first argument is an output, or None."""

    unchanged: Callable[[], None]  # refuses to go on if the run has been rewritten
    opened: Callable[[str | None], FinishedRun]
    network: Callable[[FinishedRun], ImageModel]  # the classifier
    checked_phrase: Callable[[str], str]  # refuses one that this run cannot look for
    probe: Callable[[str | None, str], Probe]
    defined: Callable[[str | None, str], KeptSlice]  # a cause, as `keep` saves it
    probe_like: Callable[[str | None, Sequence[str]], Probe]  # by the ids of some examples
    defined_like: Callable[[str | None, Sequence[str]], KeptSlice]


class Seen(Record):
    picture: str  # a data URI
    answer: str
    confidence: float


class EditPair(Record):
    cause: str
    added: bool
    edited: Seen
    sham: Seen


class Inspection(Record):
    seen: Seen  # the classifier's own input
    heat_map: str
    edits: tuple[EditPair, ...]


class Inspector:
    def __init__(
        self, run: RunFolder, output: str | None, findings: Findings, places: Ints, commands: Commands
    ) -> None:
        """`places` are those of the output's rows among all of the run's."""
        self._folder, self._output, self._findings = run, output, findings
        self._places, self._commands = places, commands
        self._lock = threading.Lock()  # or two requests would each read all of the features
        self.phrase_scores = lru_cache(4)(self._phrase_scores)

    def neighbours(self, row: int) -> Ints:
        return self._locked_index().neighbours(row, _NEIGHBOURS)

    def inspect(self, image: Image.Image, causes: Collection[str]) -> Inspection:
        """`causes` are those whose attribute the image has."""
        self._commands.unchanged()
        with MODEL_LOCK:
            from ladder_ray.engine.edited import edit_stage
            from ladder_ray.models.occlusion import occlusion_map

            pixels, edits, pairs = self._network.preprocessing.crop(image), edit_stage(self._folder).load() or {}, []
            for key in (one.id for one in self._findings.causes if one.id in edits):
                both = (edits[key].repeatably(pixels, key not in causes, sham=sham) for sham in (False, True))
                edited, sham = (self._seen(one.byte().numpy()) for one in both)
                pairs.append(EditPair(cause=key, added=key not in causes, edited=edited, sham=sham))
            falls = occlusion_map(pixels.numpy(), lambda batch: self._run.head.logits(self._features(batch)))
            heat_map = _uri(_lit(_enlarged(pixels.numpy()), falls))
            return Inspection(seen=self._seen(pixels.numpy()), heat_map=heat_map, edits=tuple(pairs))

    def _phrase_scores(self, phrase: str) -> Floats:
        """The encoder's own where the audit ran it, and elsewhere an estimate from the classifier's features."""
        phrase = self._commands.checked_phrase(phrase)
        with MODEL_LOCK, self._run.runtime.cluster:
            from ladder_ray.lifecycle.definitions import read_phrase

            return self._locked_index().extended(self._run.sampled, read_phrase(self._run, phrase).scores[:, 0])

    def _locked_index(self) -> FeatureIndex:
        with self._lock:
            return self._index

    @cached_property
    def _run(self) -> FinishedRun:
        return self._commands.opened(self._output)

    @cached_property
    def _network(self) -> ImageModel:
        return self._commands.network(self._run)

    @cached_property
    def _index(self) -> FeatureIndex:
        self._commands.unchanged()
        state, rows = read_state(self._folder)
        shards = Shards.found(
            self._folder.stages / state.features, rows["fingerprint"].take(self._places).combine_chunks()
        )
        if not shards.readable.all():
            raise InputError(f"{self._folder.stages} has lost the classifier's features. Run the audit again.")
        return FeatureIndex(shards)

    def _features(self, batch: Pixels) -> Floats:
        return self._network.embed_images(batch, _BATCH)

    def _seen(self, pixels: Pixels) -> Seen:
        (answer,), (chances,) = self._run.head.answers(self._features(pixels[None]))
        return Seen(picture=_uri(_enlarged(pixels)), answer=self._run.classes[answer], confidence=chances[answer])


def _enlarged(pixels: Pixels) -> Image.Image:
    colour = np.broadcast_to(pixels[:3], (3, *pixels.shape[1:])).transpose(1, 2, 0)
    return ImageOps.contain(Image.fromarray(colour), (_SIDE, _SIDE))


def _lit(image: Image.Image, falls: Floats) -> Image.Image:
    levels = 255 * falls.clip(0) / max(falls.max(), _CLEAR_FALL)
    heat = Image.fromarray(levels.astype(np.uint8)).resize(image.size, Image.Resampling.BICUBIC)
    return Image.blend(image.convert("L").convert("RGB"), ImageOps.colorize(heat, "#101030", "#fff3a0", "#d0402c"), 0.6)


def _uri(image: Image.Image) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg(image, _SIDE)).decode()
