"""The encoder, loaded only when an embedding is not in a cache."""

from functools import cache

from ladder_ray.core.location import user_cache
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.models.encoder import EncoderSource
from ladder_ray.store.texts import CachedTexts


class LazyEncoder:
    def __init__(self, settings: EncoderSettings, progress: Progress, *, light: bool = False) -> None:
        self.source = EncoderSource(settings, light)
        self.fingerprint, self.load = self.source.fingerprint(), cache(self.source.build)
        self.texts = CachedTexts(user_cache() / "texts" / self.fingerprint, self.load, progress)
