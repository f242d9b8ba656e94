"""Language models for text and images."""

from ladder_ray.core.settings import LanguageSettings
from ladder_ray.models.language.backend import Backend
from ladder_ray.models.language.endpoint import EndpointBackend
from ladder_ray.models.language.recorded import RecordedBackend
from ladder_ray.models.language.transformers import TransformersBackend
from ladder_ray.models.language.vllm import VllmBackend


def language_model(settings: LanguageSettings) -> Backend:
    """To run in this process."""
    if settings.endpoint:
        return EndpointBackend(settings)
    if settings.replies:
        return RecordedBackend(settings)
    return (VllmBackend if settings.backend == "vllm" else TransformersBackend)(settings)
