"""Embeddings of text, kept on disk for each encoder because a CPU embeds only a few phrases a second."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from ladder_ray.core.arrays import Floats, chunks
from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.data.vocabulary import shipped_embeddings
from ladder_ray.run.embedding_cache import trim

_BATCH = 32
_PER_FILE = 256  # sentences; an interrupted run loses no more than this
_COMPARED, _SAME = 4, 0.998  # texts, and the cosine from which two embeddings differ only by their rounding
_key = lru_cache(maxsize=2**16)(digest)


class CachedTexts:
    """A `TextEmbedder` that loads the encoder only for a text that it has not seen. It stores hashes, not texts."""

    def __init__(
        self, folder: Location, encoder: Callable[[], TextEmbedder], progress: Progress, most_bytes: float = math.inf
    ) -> None:
        """`folder` is the encoder's own in the user's cache, where all encoders' together may take `most_bytes`."""
        self._folder, self._encoder, self._progress, self._most_bytes = folder, encoder, progress, most_bytes
        self._known: dict[str, Floats] = {}
        self._run: Location | None = None
        self._read(folder)

    def keep_in(self, stages: Location) -> None:
        """From now on, what is embedded is stored in this run, and not in the user's cache."""
        self._run = stages / f"texts-{self._folder.name}"
        self._read(self._run)

    def _read(self, folder: Location) -> None:
        with suppress(OSError):
            for entry in folder.entries():
                with suppress(OSError, SafetensorError):  # a damaged file's texts are embedded again
                    self._known.update(safetensors.numpy.load((folder / entry.base_name).read()))

    @cached_property
    def has_the_vocabulary(self) -> bool:
        """Whether the shipped embeddings are this encoder's. A few of them tell, whatever its name or its folder."""
        shipped = shipped_embeddings()
        texts = list(shipped)[:: len(shipped) // _COMPARED][:_COMPARED]
        own, theirs = self._embedded(texts), np.stack([shipped[text] for text in texts])
        return own.shape == theirs.shape and bool((own * theirs).sum(axis=1).min() > _SAME)

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        shipped = shipped_embeddings()
        if shipped.keys().isdisjoint(texts) or not self.has_the_vocabulary:
            return self._embedded(texts)
        others = [text for text in texts if text not in shipped]
        fresh = dict(zip(others, self._embedded(others) if others else (), strict=True))
        return np.stack([shipped[text] if text in shipped else fresh[text] for text in texts])

    def _embedded(self, texts: Sequence[str]) -> Floats:
        missing = [text for text in dict.fromkeys(texts) if _key(text) not in self._known]
        for part in chunks(len(missing), _PER_FILE):
            fresh: dict[str, Floats] = {}
            for batch in (missing[part][at] for at in chunks(len(missing[part]), _BATCH)):
                fresh.update(zip(map(_key, batch), self._encoder().embed_texts(batch), strict=True))
                self._progress.advance(part.start + len(fresh), len(missing), "sentences")
            self._known.update(fresh)
            if folder := self._run or (self._folder if self._most_bytes else None):
                with suppress(OSError):  # a read-only home costs time, not the audit
                    (folder / f"{digest(missing[part])}.safetensors").write(safetensors.numpy.save(fresh))
        if missing and self._most_bytes and not (self._run or self._folder.is_remote):
            with suppress(OSError):
                trim(self._folder.parent, self._most_bytes)
        return np.stack([self._known[_key(text)] for text in texts])
