"""The two presets of `ladder train-encoder`, with the user's settings laid over them."""

from dataclasses import dataclass, replace

from ladder_ray.core.settings import DescentSettings, EncoderTrainingSettings

_LIGHT_LAYERS = 4  # a third of a base-size tower, so a pass back and forth costs less than one through all of it


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    chunk_size: int
    learning_rate: float
    weight_decay: float
    lora: bool  # or else every weight is trained
    augment: bool  # with two views of each image and report
    crop_to_breast: bool = False
    text_model: str | None = None
    resolution: tuple[int, ...] = ()
    layers: int | None = None  # of each tower, from the top, that get adapters; None for all
    rank: int = 16

    @classmethod
    def of(cls, settings: EncoderTrainingSettings, *, light: bool) -> "Recipe":
        stated = {name: value for name, value in settings if value not in (None, ()) and name in vars(_LORA)}
        recipe = replace(_PAPER if settings.preset == "paper" else _LORA, **stated)
        if "lora" not in stated and recipe.text_model:  # towers that have never met have much to learn
            recipe = replace(recipe, lora=False, learning_rate=stated.get("learning_rate", _PAPER.learning_rate))
        if "layers" not in stated and light:
            recipe = replace(recipe, layers=_LIGHT_LAYERS)
        return recipe if recipe.lora else replace(recipe, layers=None)

    @property
    def descent(self) -> DescentSettings:
        names = ("epochs", "batch_size", "learning_rate", "weight_decay")
        return DescentSettings(**{name: getattr(self, name) for name in names})

    @property
    def views(self) -> int:
        return 1 + self.augment


_LORA = Recipe(epochs=4, batch_size=64, chunk_size=48, learning_rate=1e-3, weight_decay=0.01, lora=True, augment=False)
# LADDER, appendix B.7.1. It gives no batch size. Its image tower, EfficientNet-B5, is the command's --model.
_PAPER = Recipe(
    epochs=10,
    batch_size=32,
    chunk_size=2,
    learning_rate=5e-5,
    weight_decay=1e-4,
    lora=False,
    augment=True,
    crop_to_breast=True,
    text_model="emilyalsentzer/Bio_ClinicalBERT",
    resolution=(1520, 912),
)
