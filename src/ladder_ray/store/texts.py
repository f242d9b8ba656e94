"""Embeddings of text, kept on disk for each encoder because a CPU embeds only a few phrases a second."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from ladder_ray.core.arrays import Floats, chunks
from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import TextEmbedder

_BATCH = 32
_PER_FILE = 256  # sentences; an interrupted run loses no more than this
_key = lru_cache(maxsize=2**16)(digest)


class CachedTexts:
    """A `TextEmbedder` that loads the encoder only for a text that it has not seen. It stores hashes, not texts."""

    def __init__(self, folder: Location, encoder: Callable[[], TextEmbedder], progress: Progress) -> None:
        self._folder, self._encoder, self._progress = folder, encoder, progress
        self._known: dict[str, Floats] = {}
        for entry in folder.entries():
            with suppress(OSError, SafetensorError):  # a damaged file's texts are embedded again
                self._known.update(safetensors.numpy.load((folder / entry.base_name).read()))

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        missing = [text for text in dict.fromkeys(texts) if _key(text) not in self._known]
        for part in chunks(len(missing), _PER_FILE):
            fresh: dict[str, Floats] = {}
            for batch in (missing[part][at] for at in chunks(len(missing[part]), _BATCH)):
                fresh.update(zip(map(_key, batch), self._encoder().embed_texts(batch), strict=True))
                self._progress.advance(part.start + len(fresh), len(missing), "sentences")
            self._known.update(fresh)
            with suppress(OSError):  # a read-only home costs time, not the audit
                (self._folder / f"{digest(missing[part])}.safetensors").write(safetensors.numpy.save(fresh))
        return np.stack([self._known[_key(text)] for text in texts])
