"""The encoder, loaded only when an embedding is not in a cache."""

from functools import cache, cached_property
from pathlib import Path

from ladder_ray.core.arrays import Floats
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import user_cache
from ladder_ray.core.progress import Progress
from ladder_ray.core.scorers import EmbeddingProbe
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.models.encoder import Encoder, EncoderSource
from ladder_ray.models.hub import content_hash, repository_of
from ladder_ray.models.running import best_device, has_bfloat16
from ladder_ray.run.encoders import record_of_encoder
from ladder_ray.run.texts import CachedTexts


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
        most_bytes = 0 if self.record else settings.cache_gb * 1e9  # a trained encoder's concepts come from reports
        self.texts = CachedTexts(
            user_cache() / "texts" / f"{self.fingerprint}{precision}", self.load, progress, most_bytes
        )
        self._progress = progress
        self._others = {(self.source.name, self.source.settings.resolution, self.source.light): self}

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
        return f"in a folder, whose weights have the hash {digest(*map(content_hash, weights))}"

    def probe(self, weights: Floats, bias: float) -> EmbeddingProbe:
        """A scorer of its embeddings, at the size at which it sees images."""
        resolution, light = self.source.settings.resolution, self.source.light
        return EmbeddingProbe(encoder=self.identity, resolution=resolution, light=light, weights=weights, bias=bias)

    def can_be(self, identity: str) -> bool:
        """Whether `at` can give the encoder of that identity: this one, or another commit of its repository."""
        repository = repository_of(self.source.name)
        return repository == repository_of(identity) if repository else identity == self.identity

    def at(self, resolution: int | None, *, light: bool, identity: str | None = None) -> "LazyEncoder":
        """The same encoder, seeing images at another size, and at the commit of `identity` if it is on the hub."""
        is_on_the_hub = repository_of(self.source.name) is not None
        name = identity if identity and is_on_the_hub and self.can_be(identity) else self.source.name
        if (name, resolution, light) not in self._others:
            settings = self.source.settings.model_copy(update={"model": name, "resolution": resolution})
            self._others[name, resolution, light] = LazyEncoder(settings, self._progress, light=light)
        return self._others[name, resolution, light]
