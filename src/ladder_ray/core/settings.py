"""Every setting, with its default and its bounds."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ladder_ray.core.limits import MAX_PIXELS

AUTO = "auto"
Held = Literal["specificity", "sensitivity"]
GroupedName = Literal["group-dro", "lisa", "dfr", "irm", "mmd"]
BaselineName = Literal[
    "erm", GroupedName, "cvar-dro", "lff", "jtt", "mixup", "focal", "cb-loss", "ldam", "crt", "reweighted-crt"
]
RepairName = Literal["auto", "adjusted", "class-balanced", "ensemble", "lora", "sequential", "slice", BaselineName]
FinderName = Literal["ladder", "domino", "facts", "svm", "dim", "b2t", "k-means", "confidence", "random"]


def _listed(value: object) -> object:
    """One value stands for a list of one, and `null` for an empty list."""
    return () if value is None else (value,) if isinstance(value, str | int | float) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]

Numbers = Annotated[tuple[float, ...], BeforeValidator(_listed)]
Sides = Annotated[
    tuple[Annotated[int, Field(ge=1, le=8192)], ...],
    BeforeValidator(_listed),
    Field(max_length=2),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class DataSettings(Section):
    image_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    id_column: str | None = None
    root: str | None = None
    path_prefix: str | None = None
    train: Names = ()
    val: Names = ()
    test: Names = ()
    positive: str | None = None
    missing_label: Literal["stop", "skip", "negative"] = "stop"
    encoding: str | None = None
    bit_depth: int | None = Field(None, ge=8, le=16)
    allow_overlap: bool = False
    check_train: bool = True
    check_order: bool = True
    group_column: str | None = AUTO
    attribute_columns: Names = ()
    category_columns: Names = ()
    test_share: float = Field(0.3, ge=0, lt=1)
    max_unreadable: float = Field(0.01, ge=0, le=1)

    @model_validator(mode="after")
    def _encoding_exists(self) -> Self:
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise ValueError(f'"{self.encoding}" is not an encoding. Western Windows saves text as cp1252') from error
        return self

    @property
    def named_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.attribute_columns, *self.category_columns)))


class ModelSettings(Section):
    checkpoint: str | None = None
    prefix: str | None = None
    classes: Names = ()
    output: str | None = None
    threshold: float | None = Field(None, gt=0, lt=1)
    prompts: Names = ("a photo of a {}",)
    code: str | None = None
    trust_pickle: bool = False

    @model_validator(mode="after")
    def _prompts_take_a_name(self) -> Self:
        if not self.prompts or not all("{}" in prompt for prompt in self.prompts):
            raise ValueError("each of the prompts needs {} where the class's name goes")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("two of the classes have one name")
        return self


class PreprocessSettings(Section):
    """As torchvision's Resize, CenterCrop and Normalize take them."""

    resize: Sides = ()
    crop: Sides = ()
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box"] | None = None
    mean: Numbers = ()
    std: Numbers = ()
    pretrained: bool = False
    test_size: bool = False

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if len(self.mean) != len(self.std) or len(self.mean) not in (0, 1, 3) or min(self.std, default=1) <= 0:
            raise ValueError("mean and std need one number each for grey, or three for colour, and std is over 0")
        if max(map(abs, (*self.mean, *self.std)), default=0) > 10:
            raise ValueError("mean and std are for pixels from 0 to 1, so divide yours by 255")
        if len(self.resize) == 1 and not self.crop:
            raise ValueError("one number resizes the short side, so give crop too, or resize to [height, width]")
        if (self.crop or self.interpolation) and not self.resize:
            raise ValueError("crop and interpolation need resize")
        return self


class EncoderSettings(Section):
    model: str | None = "google/siglip-base-patch16-224"
    library: Literal["transformers", "open_clip"] = "transformers"
    resolution: int | None = Field(None, ge=32, le=2048)
    sample: int | None = Field(None, ge=40)


class CorpusSettings(Section):
    file: str | None = None
    column: str | None = None
    reports: bool | None = None
    captions: int = Field(200, ge=0)


class LanguageSettings(Section):
    model: str | None = AUTO
    backend: Literal["auto", "transformers", "vllm"] = "auto"
    gpus: int = Field(1, ge=1)
    gpu_memory: float = Field(0.8, gt=0, le=1)
    endpoint: str | None = Field(None, pattern=r"^https?://[^/\s@]+(/\S*)?$")
    api_key_variable: str = "LADDER_API_KEY"
    max_tokens: int = Field(768, ge=1)
    timeout: float = Field(300, gt=0)
    attempts: int = Field(3, ge=1, le=10)

    @property
    def named(self) -> str | None:
        """The model, if the user chose one."""
        return None if self.model == AUTO else self.model

    @model_validator(mode="after")
    def _endpoint_needs_a_model(self) -> Self:
        if self.endpoint and not self.named:
            raise ValueError("an endpoint needs a model: set the name that the server knows it by")
        return self


class DiscoverSettings(Section):
    finder: FinderName = "ladder"
    output_weight: float | None = Field(None, ge=0)
    sentences: int = Field(200, ge=1)
    candidates: int = Field(3, ge=1, le=20)
    min_images: int = Field(20, ge=10)
    asked_classes: int = Field(30, ge=1)


class SubgroupSettings(Section):
    enabled: bool = True
    delta: float = Field(0.05, gt=0, lt=1)
    assignment: Literal["k-means", "cosine"] = "k-means"
    class_similarity: bool = False
    resolution: int | None = Field(None, ge=32, le=2048)
    explained_classes: int = Field(3, ge=0)
    rounds: int = Field(2, ge=1, le=20)
    images: int = Field(4, ge=1, le=16)


class ConfirmSettings(Section):
    false_discovery_rate: float = Field(0.05, ge=0.0001, lt=1)
    min_gap: float = Field(0.05, ge=0, lt=1)


class RepairSettings(Section):
    method: RepairName = "auto"
    phrase: str | None = None
    n: int | None = Field(None, ge=1)
    hold: Held = "specificity"
    max_images: int = Field(50_000, ge=100)
    layers: Literal["all", "head"] = "head"
    allow_worse: bool = False

    @property
    def changes_backbone(self) -> bool:
        return self.method == "lora" or (self.layers == "all" and self.method in get_args(BaselineName))

    @model_validator(mode="after")
    def _slice_needs_a_phrase(self) -> Self:
        if self.method == "slice" and not (self.phrase or "").strip():
            raise ValueError('the method "slice" needs words for the slice: set repair.phrase')
        return self


class DescentSettings(Section):
    epochs: int = Field(2, ge=1)
    batch_size: int = Field(64, ge=2)
    learning_rate: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    flip: bool = False


class BaselineSettings(Section):
    attributes: Names = ()
    group_dro_step: float = Field(0.01, ge=0)
    cvar_share: float = Field(0.2, gt=0, le=1)
    lff_q: float = Field(0.7, gt=0, le=1)
    jtt_weight: float = Field(20, ge=1)
    lisa_alpha: float = Field(2, gt=0)
    mixup_alpha: float = Field(0.2, gt=0)
    irm_penalty: float = Field(1, ge=0)
    mmd_penalty: float = Field(1, ge=0)
    focal_gamma: float = Field(2, ge=0)
    cb_beta: float = Field(0.9999, ge=0, lt=1)
    ldam_margin: float = Field(2, ge=0)


class HeadSettings(Section):
    epochs: int = Field(10, ge=1)
    batch_size: int = Field(128, ge=2)
    learning_rate: float = Field(3e-3, gt=0)
    weight_decay: float = Field(1, ge=0)

    @property
    def descent(self) -> DescentSettings:
        return DescentSettings(**self.model_dump())


class LoraSettings(DescentSettings):
    rank: int = Field(16, ge=1, le=1024)
    subgroup_weight: float = Field(0.3, ge=0)
    fisher: bool = True
    fisher_images: int = Field(128, ge=1)


class TrainSettings(DescentSettings):
    method: BaselineName = "erm"
    epochs: int = Field(5, ge=1)
    layers: Literal["all", "head"] = "all"
    pretrained: bool = True
    resolution: int | None = Field(None, ge=32, le=2048)


class RaySettings(Section):
    batch_size: int = Field(32, ge=1)
    fit_on: Literal["auto", "driver", "train"] = "auto"
    train_workers: int = Field(2, ge=1)
    gpus: int | None = Field(None, ge=0)


class SpeedSettings(Section):
    compile: bool = True
    half_precision: bool = False
    gpu_decoding: bool = False


class ServeSettings(Section):
    name: str = Field("ladder", pattern=r"^\w[\w.-]*$")
    batch_size: int = Field(16, ge=1)
    min_replicas: int = Field(1, ge=1)
    max_replicas: int | None = Field(None, ge=1)
    max_bytes: int = Field(64 * 2**20, ge=1)
    max_pixels: int = Field(64_000_000, ge=1, le=MAX_PIXELS)
    max_images: int = Field(64, ge=1)
    max_queue: int = Field(256, ge=1)
    max_queue_bytes: int = Field(256 * 2**20, ge=1)

    @model_validator(mode="after")
    def _limits_agree(self) -> Self:
        if self.max_replicas and self.max_replicas < self.min_replicas:
            raise ValueError("max_replicas is under min_replicas")
        if self.max_queue < self.max_images:
            raise ValueError("max_queue is under max_images, so a full request could never be taken")
        return self


class Settings(Section):
    seed: int = Field(0, ge=0, lt=2**32)
    effort: Literal["auto", "light", "full"] = "auto"
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    preprocess: PreprocessSettings = PreprocessSettings()
    surrogates: Names | None = None
    encoder: EncoderSettings = EncoderSettings()
    corpus: CorpusSettings = CorpusSettings()
    llm: LanguageSettings = LanguageSettings()
    vlm: LanguageSettings = LanguageSettings()
    discover: DiscoverSettings = DiscoverSettings()
    subgroups: SubgroupSettings = SubgroupSettings()
    confirm: ConfirmSettings = ConfirmSettings()
    repair: RepairSettings = RepairSettings()
    baseline: BaselineSettings = BaselineSettings()
    head: HeadSettings = HeadSettings()
    lora: LoraSettings = LoraSettings()
    train: TrainSettings = TrainSettings()
    ray: RaySettings = RaySettings()
    speed: SpeedSettings = SpeedSettings()
    serve: ServeSettings = ServeSettings()

    @model_validator(mode="after")
    def _words_need_an_encoder(self) -> Self:
        worded = {
            "corpus.file": self.corpus.file,
            "llm.model": self.llm.named,
            "subgroups.class_similarity": self.subgroups.class_similarity,
            "discover.finder=b2t": self.discover.finder == "b2t",
            "repair.method=slice": self.repair.method == "slice",
        }
        if self.encoder.model is None and (needy := [key for key, given in worded.items() if given]):
            raise ValueError(f"{needy[0]} needs an encoder, and encoder.model is null")
        return self

    def distrustful(self) -> Self:
        """Without leave to run code. That is given anew to each command, and never read from a run."""
        return self.model_copy(update={"model": self.model.model_copy(update={"code": None, "trust_pickle": False})})
