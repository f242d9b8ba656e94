"""The encoder, loaded only when an embedding is not in a cache."""

from functools import cache

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import user_cache
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.models.encoder import EncoderSource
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
        self.fingerprint, self.load = self.source.fingerprint(), cache(self.source.build)
        self.texts = CachedTexts(user_cache() / "texts" / self.fingerprint, self.load, progress)
