"""The encoder, loaded only when an embedding is not in a cache."""

import hashlib
from functools import cache, cached_property
from pathlib import Path

from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import user_cache
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.models.encoder import Encoder, EncoderSource
from ladder_ray.models.running import best_device, has_bfloat16
from ladder_ray.store.encoders import record_of_encoder
from ladder_ray.store.texts import CachedTexts


def encoder_source(settings: EncoderSettings, *, light: bool = False) -> EncoderSource:
    """An encoder that Ladder trained sees images as it did then, whatever the effort."""
    if (record := record_of_encoder(str(settings.model))) is None:
        return EncoderSource(settings, light)
    if settings.resolution:
        raise InputError(f"{settings.model} was measured at the size it was trained at. Leave out encoder.resolution.")
    return EncoderSource(settings.model_copy(update={"library": record.library}), False, record.crop_to_breast)


class LazyEncoder:
    def __init__(self, settings: EncoderSettings, progress: Progress, *, light: bool = False) -> None:
        self.source, self.record = encoder_source(settings, light=light), record_of_encoder(str(settings.model))
        self.fingerprint, self.load = self.source.fingerprint(), cache(self._build)
        precision = "-bfloat16" * (has_bfloat16() and best_device().type == "cpu")
        self.texts = CachedTexts(user_cache() / "texts" / f"{self.fingerprint}{precision}", self.load, progress)
        self._progress, self._others = progress, {(self.source.settings.resolution, self.source.light): self}

    def _build(self) -> Encoder:
        encoder = self.source.build()
        encoder.lower_precision()
        return encoder

    @cached_property
    def identity(self) -> str:
        """Names the weights on any machine: by the hub's commit, or by the content of a folder."""
        if not (folder := Path(self.source.name)).is_dir():
            return self.source.name
        weights = sorted((*folder.glob("*.safetensors"), *folder.glob("*.bin")))
        return f"in a folder, whose weights have the hash {digest(*map(_hashed, weights))}"

    def at(self, resolution: int | None, *, light: bool) -> "LazyEncoder":
        """The same encoder, seeing images at another size."""
        if (resolution, light) not in self._others:
            settings = self.source.settings.model_copy(update={"resolution": resolution})
            self._others[resolution, light] = LazyEncoder(settings, self._progress, light=light)
        return self._others[resolution, light]


def _hashed(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
