"""The encoder, loaded only when an embedding is not in a cache."""

from functools import cache, cached_property

from ladder_ray.core.arrays import Floats
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import user_cache
from ladder_ray.core.progress import Progress
from ladder_ray.core.scorers import EmbeddingProbe, Layout
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.models.encoder import Encoder, EncoderSource
from ladder_ray.models.hub import content_hash, repository_of
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.running import best_device, has_bfloat16
from ladder_ray.models.stored import folder_of
from ladder_ray.run.encoders import record_of_encoder
from ladder_ray.run.texts import CachedTexts


def encoder_source(settings: EncoderSettings, *, light: bool = False, layout: Layout = "window") -> EncoderSource:
    """An encoder that Ladder trained sees images as it did then, whatever the effort."""
    if (record := record_of_encoder(str(settings.model))) is None:
        return EncoderSource(settings, light, layout=layout)
    if settings.resolution:
        raise InputError(f"{settings.model} was measured at the size it was trained at. Leave out encoder.resolution.")
    return EncoderSource(settings.model_copy(update={"library": record.library}), False, record.crop_to_breast)


class LazyEncoder:
    def __init__(
        self, settings: EncoderSettings, progress: Progress, *, light: bool = False, layout: Layout = "window"
    ) -> None:
        self.source = encoder_source(settings, light=light, layout=layout)
        self.record = record_of_encoder(str(settings.model))
        self.fingerprint, self.load = self.source.fingerprint(), cache(self._build)
        precision = "-bfloat16" * (has_bfloat16() and best_device().type == "cpu")
        most_bytes = 0 if self.record else settings.cache_gb * 1e9  # a trained encoder's concepts come from reports
        self.texts = CachedTexts(
            user_cache() / "texts" / f"{self.fingerprint}{precision}", self.load, progress, most_bytes
        )
        self._progress = progress
        self._others = {(self.source.name, self.source.settings.resolution, self.source.light, layout): self}

    def _build(self) -> Encoder:
        encoder = self.source.build()
        encoder.lower_precision()
        return encoder

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return self.load().preprocessing

    def unload(self) -> None:
        """Free its memory, until a new text needs it again."""
        self.load.cache_clear()

    @cached_property
    def identity(self) -> str:
        """Names the weights on any machine: by the hub's commit, or by the content of a folder."""
        if not (folder := folder_of(self.source.name)):
            return self.source.name
        weights = sorted((*folder.glob("*.safetensors"), *folder.glob("*.bin")))
        return f"in a folder, whose weights have the hash {digest(*map(content_hash, weights))}"

    def probe(self, weights: Floats, bias: float) -> EmbeddingProbe:
        """A scorer of its embeddings, at the size at which it sees images."""
        source = self.source
        return EmbeddingProbe(
            encoder=self.identity,
            resolution=source.settings.resolution,
            light=source.light,
            layout=source.layout,
            weights=weights,
            bias=bias,
        )

    def can_be(self, identity: str) -> bool:
        """Whether `seeing_as` can give the encoder of that identity: this one, or another commit of its repository."""
        repository = repository_of(self.source.name)
        return repository == repository_of(identity) if repository else identity == self.identity

    def seeing_as(self, probe: EmbeddingProbe) -> "LazyEncoder":
        """The same encoder as the probe was fitted with: at its size and, if it is on the hub, at its commit."""
        is_on_the_hub = repository_of(self.source.name) is not None
        name = probe.encoder if is_on_the_hub and self.can_be(probe.encoder) else self.source.name
        key = (name, probe.resolution, probe.light, probe.layout)
        if key not in self._others:
            settings = self.source.settings.model_copy(update={"model": name, "resolution": probe.resolution})
            self._others[key] = LazyEncoder(settings, self._progress, light=probe.light, layout=probe.layout)
        return self._others[key]
