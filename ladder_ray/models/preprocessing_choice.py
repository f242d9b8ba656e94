"""A classifier's preprocessing, from what the model, its checkpoint and the user state. Nothing is guessed."""

from dataclasses import replace

import numpy as np

from ladder_ray.core.errors import InputError
from ladder_ray.core.settings import PreprocessSettings, Settings
from ladder_ray.models.architecture import Loaded
from ladder_ray.models.checkpoint_metadata import MeanAndStd, Metadata
from ladder_ray.models.paths import STATE_PREPROCESSING
from ladder_ray.models.preprocessing import Preprocessing


def stated_size(stated: PreprocessSettings) -> tuple[int, int] | None:
    sides = stated.crop or stated.resize
    return (sides[0], sides[-1]) if sides else None


def choose(loaded: Loaded, settings: Settings, metadata: Metadata) -> Preprocessing | None:
    """The model's own, with what its checkpoint records and then what the user states laid over it."""
    stated, size = settings.preprocess, stated_size(settings.preprocess)
    is_a_guess = loaded.preprocessing_is_a_guess or settings.model.checkpoint
    own = (stated.test_size and loaded.test_preprocessing) or loaded.preprocessing
    own = _as_trained(own, loaded, metadata) if own and (stated.pretrained or not is_a_guess) else None
    normalisation = _normalisation(stated, metadata, loaded) or (own and (own.mean, own.std))
    if not normalisation:
        return None
    mean, std = normalisation
    if size:
        interpolation = stated.interpolation or _interpolation(metadata) or (own and own.interpolation) or "bilinear"
        return Preprocessing((len(mean), *size), interpolation, mean, std, resize=stated.resize)
    return own and replace(own, input_size=(len(mean), *own.input_size[1:]), mean=mean, std=std)


def advice(loaded: Loaded, settings: Settings) -> str:
    """What to say when `choose` finds none."""
    unsaid = "A checkpoint" if settings.model.checkpoint else "The model"
    shortcut = " Or set preprocess.pretrained=true, if it kept that of the pretrained weights."
    remedy = STATE_PREPROCESSING + shortcut * bool(loaded.preprocessing)
    return f"{unsaid} does not say how images are prepared. {remedy}"


def notes(loaded: Loaded, preprocessing: Preprocessing, settings: Settings, metadata: Metadata) -> tuple[str, ...]:
    """Where the model knows of another size than the one that is used."""
    used, other = "{} x {}".format(*preprocessing.input_size[1:]), loaded.test_preprocessing
    if metadata.size and metadata.size != preprocessing.input_size[1:]:
        return ("The checkpoint records images of {} x {}, and they were audited at {}.".format(*metadata.size, used),)
    if other and not (settings.preprocess.test_size or settings.preprocess.resize):
        return (
            f"Images were audited at {used} with a crop of {preprocessing.crop_pct:g}. "
            "The model's config also has a test size, "
            f"{other.input_size[1]} x {other.input_size[2]} with a crop of {other.crop_pct:g}. If you run it at that, "
            "set preprocess.test_size=true.",
        )
    return ()


def _as_trained(preprocessing: Preprocessing, loaded: Loaded, metadata: Metadata) -> Preprocessing | None:
    """The pretrained weights' geometry, with the changes that a training script made to it."""
    size = metadata.size or preprocessing.input_size[1:]
    if loaded.architecture.library != "timm":  # at another size, the resize before the crop is not known
        return preprocessing if size == preprocessing.input_size[1:] else None
    crop_pct = metadata.number(*metadata.named("crop_pct")) or preprocessing.crop_pct
    interpolation = _interpolation(metadata) or preprocessing.interpolation
    input_size = (preprocessing.input_size[0], *size)
    return replace(preprocessing, input_size=input_size, crop_pct=crop_pct, interpolation=interpolation)


def _interpolation(metadata: Metadata) -> str | None:
    known = ("nearest", "bilinear", "bicubic", "lanczos", "box")
    return next((one for one in metadata.named("interpolation").values() if one in known), None)


def _normalisation(stated: PreprocessSettings, metadata: Metadata, loaded: Loaded) -> MeanAndStd | None:
    found, configured = metadata.normalisation, (stated.mean, stated.std)
    if found and len(found[0]) == 1:  # one number stands for every channel
        channels = len(stated.mean) or int(metadata.number(*metadata.named("in_chans")) or 3)
        found = found[0] * channels, found[1] * channels
    if not (found and stated.mean):
        return configured if stated.mean else found
    if not any(stated.mean) and set(stated.std) == {1}:  # plain pixels, for a model that normalises them itself
        if loaded.architecture.library == "python":
            return configured
        if "weights.mean" in metadata.values:
            return found
    if len(found[0]) != len(stated.mean) or not np.allclose(found, configured, atol=2e-3):
        raise InputError(
            f"The checkpoint records a mean of {list(found[0])} and a std of {list(found[1])}, and preprocess.mean and "
            f"std are {list(stated.mean)} and {list(stated.std)}. Leave those two out to use the checkpoint's."
        )
    return configured
