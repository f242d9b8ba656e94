"""Every setting, with its default and its bounds. The `#:` comments are its description in docs/settings.md."""

from typing import Annotated, Literal, Self, get_args
from urllib.parse import parse_qsl

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ladder_ray.core.digest import digest
from ladder_ray.core.limits import MAX_PIXELS

AUTO = "auto"
Held = Literal["specificity", "sensitivity"]
GroupedName = Literal["group-dro", "lisa", "dfr", "irm", "mmd"]
BaselineName = Literal[
    "erm", GroupedName, "cvar-dro", "lff", "jtt", "mixup", "focal", "cb-loss", "ldam", "crt", "reweighted-crt"
]
PaperName = Literal["paper-ensemble", "sequential", "slice"]
LoraName = Literal["lora", "edited-lora"]
RepairName = Literal["auto", "adjusted", "class-balanced", "ensemble", "refit", PaperName, LoraName, BaselineName]
FinderName = Literal["ladder", "domino", "facts", "svm", "dim", "b2t", "k-means", "confidence", "random"]


def _listed(value: object) -> object:
    """One value stands for a list of one, and `null` for an empty list."""
    return () if value is None else (value,) if isinstance(value, str | int | float) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]

Numbers = Annotated[tuple[float, ...], BeforeValidator(_listed)]
Sides = Annotated[tuple[Annotated[int, Field(ge=1, le=8192)], ...], BeforeValidator(_listed), Field(max_length=2)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class DataSettings(Section):
    #: This column holds the images or their paths. It may be a template such as `{patient_id}/{image_id}.dcm`.
    image_column: str | None = None
    label_column: str | None = None  #: This column holds the labels. If unset, it is found by its name.
    split_column: str | None = None  #: This column holds the splits. If unset, it is found by its name.
    id_column: str | None = None  #: This column holds the images' ids. If unset, `id` is used if it exists.
    root: str | None = None  #: Relative paths start at this folder. If unset, they start at the table's folder.
    path_prefix: str | None = None  #: This text is removed from the start of every path in the table.
    train: Names = ()  #: These values of the split column mean train, in place of the usual ones.
    val: Names = ()  #: These values of the split column mean val, in place of the usual ones.
    test: Names = ()  #: These values of the split column mean test, in place of the usual ones.
    positive: str | None = None  #: This label, such as `Edema`, counts as positive. Every other label is negative.
    #: This table of `id` and `corrected` replaces some labels, for this audit alone. The data is not changed.
    corrections: str | None = None
    #: A row without a label stops the audit, is skipped, or counts as negative.
    missing_label: Literal["stop", "skip", "negative"] = "stop"
    #: A label of -1, which means uncertain, stops the audit, is left out for that output, or counts as one side.
    uncertain_label: Literal["stop", "skip", "negative", "positive"] = "stop"
    #: Text tables and corpora have this encoding, such as `cp1252`. If unset, they must be UTF-8 or UTF-16.
    encoding: str | None = None
    #: A 16-bit image uses this many of its bits. If unset, the depth is worked out from the images.
    bit_depth: int | None = Field(None, ge=8, le=16)
    #: DICOM files are read in this window, given as `[centre, width]`. If unset, each file's own is used.
    window: tuple[float, Annotated[float, Field(ge=1)]] | None = None
    #: Of a file with several frames, this one is read, counting from 0. If unset, such a file stops the audit.
    frame: int | None = Field(None, ge=0)
    upright: bool = True  #: If true, a photo is turned as its EXIF orientation says. Set what your own loader does.
    allow_overlap: bool = False  #: If true, a group may have images in two splits, with a warning.
    check_train: bool = True  #: If true, val and test images that are also in train are left out.
    check_order: bool = True  #: If true, the audit stops when the classes seem to be in the wrong order.
    #: Rows with the same value here, such as a patient, count as one. `auto` goes by name, and `null` uses none.
    group_column: str | None = AUTO
    attribute_columns: Names = ()  #: These columns are tested as slices. Numbers are cut into ranges.
    category_columns: Names = ()  #: These columns are tested as slices too, and each number is a category.
    test_share: float = Field(0.3, ge=0, lt=1)  #: This share becomes test if the data has no splits.
    max_unreadable: float = Field(0.01, ge=0, le=1)  #: The run stops if a larger share is unreadable.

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
    #: This file holds the weights for the architecture, or the last layer for a table of features.
    checkpoint: str | None = None
    prefix: str | None = None  #: This prefix of the keys picks one model from a checkpoint that holds several.
    classes: Names = ()  #: These are the names of the outputs, in order. For one logit, give one name or both.
    #: If true, each output is a yes or a no of its own. If unset, that is so if the model or the labels say it is.
    multi_label: bool | None = None
    output: str | None = None  #: Of a multi-label model, only this output is audited. Give its name or its index.
    #: The second class is the answer when its probability is over this. For one logit, the default is 0.5.
    threshold: float | None = Field(None, gt=0, lt=1)
    #: A multi-label model's outputs have these thresholds, in order, in place of `model.threshold`.
    thresholds: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], BeforeValidator(_listed)] = ()
    prompts: Names = ("a photo of a {}",)  #: A zero-shot model reads these, with the class's name in `{}`.
    code: str | None = None  #: This import path builds your own network. A run does not remember it.
    trust_pickle: bool = False  #: If true, a checkpoint may run code as it loads. A run does not remember it.

    @model_validator(mode="after")
    def _prompts_take_a_name(self) -> Self:
        if not self.prompts or not all("{}" in prompt for prompt in self.prompts):
            raise ValueError("each of the prompts needs {} where the class's name goes")
        return self


class PreprocessSettings(Section):
    """As torchvision's Resize, CenterCrop and Normalize take them."""

    resize: Sides = ()  #: Images are resized to this short side, or to `[height, width]`.
    crop: Sides = ()  #: The centre of the resized image is cropped to this size.
    #: Images are resized with this filter. If unset, it is the model's own, or else bilinear.
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box"] | None = None
    mean: Numbers = ()  #: This is subtracted from each channel, for pixels that run from 0 to 1.
    std: Numbers = ()  #: Each channel is then divided by this.
    #: If true, an ONNX model is given blue, green and red, in that order. Give `mean` and `std` as red, green, blue.
    bgr: bool = False
    pretrained: bool = False  #: If true, a checkpoint takes the preprocessing of its pretrained architecture.
    test_size: bool = False  #: If true, a timm model uses the test size and crop of its config.

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if len(self.mean) != len(self.std) or len(self.mean) not in (0, 1, 3, 4) or min(self.std, default=1) <= 0:
            raise ValueError("mean and std need one number for each channel (1, 3 or 4), and std is over 0")
        if max(map(abs, (*self.mean, *self.std)), default=0) > 10:
            raise ValueError("mean and std are for pixels from 0 to 1, so divide yours by 255")
        if len(self.resize) == 1 and not self.crop:
            raise ValueError("one number resizes the short side, so give crop too, or resize to [height, width]")
        if (self.crop or self.interpolation) and not self.resize:
            raise ValueError("crop and interpolation need resize")
        return self


class EncoderSettings(Section):
    model: str | None = "google/siglip-base-patch16-224"  #: Give a hub name or a folder, or `null` for none.
    #: This library loads the encoder. An encoder from `ladder train-encoder` knows its own.
    library: Literal["transformers", "open_clip"] = "transformers"
    #: Images are embedded at this side in pixels. If unset, it is the model's own, halved at light effort.
    resolution: int | None = Field(None, ge=32, le=2048)
    #: This many val images are embedded. If unset, it is 20,000 at full effort. At light effort it is 1,000 or,
    #: with over 50 classes, 20 for each class, up to 10,000.
    sample: int | None = Field(None, ge=40)
    check: bool = True  #: If true, an encoder that is measured not to read the images names nothing.
    #: If true, these patients are not those that the encoder was trained on, even where their ids are the same.
    other_patients: bool = False
    #: The user's cache keeps this many gigabytes of image embeddings for other runs to reuse, and as many of text
    #: embeddings. With 0, it keeps none.
    cache_gb: float = Field(2, ge=0)


class CorpusSettings(Section):
    file: str | None = None  #: This file or folder holds your own sentences.
    #: This column or field of `corpus.file` holds the text. With no file it is a column of the data, and holds each
    #: image's report or the path of one. It may then be a template such as `reports/{study_id}.txt`.
    column: str | None = None
    #: If true, the texts are clinical reports, and only what they affirm counts. If unset, their source and their
    #: content decide.
    reports: bool | None = None
    #: If true, sentences of your corpus or reports may be sent to `llm.endpoint`. A run does not remember it.
    send_reports: bool = False
    captions: int = Field(200, ge=0)  #: The VLM captions this many images for the corpus.


class LanguageSettings(Section):
    #: Give a hub name, a folder, an endpoint's model, or `null`. `auto` picks a default only with vLLM on a GPU.
    model: str | None = AUTO
    #: `auto` uses vLLM if it is installed and there is a GPU, and transformers otherwise.
    backend: Literal["auto", "transformers", "vllm"] = "auto"
    gpus: int = Field(1, ge=1)  #: vLLM splits the model over this many GPUs of one node.
    gpu_memory: float = Field(0.8, gt=0, le=1)  #: vLLM takes this share of each GPU's memory.
    #: Requests go to this OpenAI-compatible base URL, and no model is loaded. A run does not remember it.
    endpoint: str | None = Field(None, pattern=r"^https?://[^/\s@]+(/\S*)?$")
    #: This environment variable holds the endpoint's key. A run does not remember it.
    api_key_variable: str = "LADDER_API_KEY"
    max_tokens: int = Field(768, ge=1)  #: A reply may have this many tokens.
    timeout: float = Field(300, gt=0)  #: An endpoint has this many seconds to answer.
    attempts: int = Field(3, ge=1, le=10)  #: Each question is asked at most this many times.
    #: A run records this in place of `endpoint`. Only the replies that it holds are then used, and nothing is sent.
    replies: str | None = None

    @property
    def served_key(self) -> str:
        """What an endpoint's replies are kept under. Of the URL's query, which may hold a key, only the version."""
        url, _, query = str(self.endpoint).partition("?")
        version = dict(parse_qsl(query)).get("api-version")
        return digest((self.model, f"{url}?api-version={version}" if version else url), self.max_tokens)

    def without_endpoint(self) -> Self:
        replies = self.served_key if self.endpoint else self.replies
        variable = LanguageSettings().api_key_variable
        return self.model_copy(update={"endpoint": None, "api_key_variable": variable, "replies": replies})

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
    finder: FinderName = "ladder"  #: This method proposes the slices. All but `ladder` are baselines.
    #: The classifier's outputs have this weight in the mixture. If unset, it is 40 for Domino and 25 for FACTS.
    output_weight: float | None = Field(None, ge=0)
    sentences: int = Field(200, ge=1)  #: This many sentences are retrieved for each class and direction.
    #: A baseline finder proposes this many slices for a class. Testing more lowers the power of each test.
    candidates: int = Field(3, ge=1, le=20)
    min_images: int = Field(20, ge=10)  #: A class is searched by itself if it has this many val images.
    #: Attributes are also tested within these groups of classes, each given as its name and then its classes, as in
    #: `[[birds, gull, wren], [fish, cod, eel]]`. If unset, over 30 classes are grouped by their names or confusions.
    class_groups: Annotated[tuple[Annotated[tuple[str, ...], Field(min_length=3)], ...], BeforeValidator(_listed)] = ()
    asked_classes: int = Field(30, ge=1)  #: The LLM is asked about this many classes.


class SliceSettings(Section):
    file: str | None = None  #: The slices that `ladder keep` saved in this file are tested and reported too.


class FindSettings(Section):
    rows: int = Field(10_000, ge=1, le=100_000)  #: At most this many images are listed.


class WatchSettings(Section):
    images: int = Field(5_000, ge=100, le=100_000)  #: Of more traffic, this many images are drawn at random.


class StressSettings(Section):
    #: Each dial is turned on this many val images, in equal shares for the classes.
    images: int = Field(240, ge=10, le=100_000)


class MlflowSettings(Section):
    #: An audit logs its figures and its report to this tracking URI. A run does not remember it.
    uri: str | None = None
    experiment: str = Field("ladder", min_length=1)  #: They go into this experiment.
    full_report: bool = False  #: If true, the report with pictures is logged, and not the shareable one.


class SubgroupSettings(Section):
    enabled: bool = True  #: If true, each class is split into subgroups.
    #: The SVD may leave out this share of the energy. A lower value gives more subgroups.
    delta: float = Field(0.05, gt=0, lt=1)
    assignment: Literal["k-means", "cosine"] = "k-means"  #: This rule puts each image in a subgroup.
    class_similarity: bool = False  #: If true, the similarity to the class's name also guides the split.
    #: Surrogates see images at this side in pixels. If unset, it depends on `effort`.
    resolution: int | None = Field(None, ge=32, le=2048)
    explained_classes: int = Field(3, ge=0)  #: The VLM explains the subgroups of this many classes.
    rounds: int = Field(2, ge=1, le=20)  #: The VLM refines its explanations for this many rounds.
    images: int = Field(4, ge=1, le=16)  #: Each round shows this many images of each subgroup.


class ConfounderSettings(Section):
    enabled: bool = True  #: If true, the pixels and the headers are searched for marks and devices that tell the class.


class EditSettings(Section):
    #: An attribute is added to this many images, and removed from as many. With 0, no cause is tested for use.
    images: int = Field(96, ge=0, le=10_000)
    #: This DINOv2 model finds the subject, so that its background can be swapped. Give `null` for none.
    segmenter: str | None = "facebook/dinov2-small"


class ConfirmSettings(Section):
    #: An audit with nothing to find reports a cause about this often, or less.
    false_discovery_rate: float = Field(0.05, ge=0.0001, lt=1)
    min_gap: float = Field(0.05, ge=0, lt=1)  #: A slice's error rate must exceed the rest's by this much.


class RepairSettings(Section):
    method: RepairName = "auto"  #: This method repairs the classifier.
    phrase: str | None = None  #: The method `slice` repairs the slice that these words describe.
    #: A balanced set takes this many highest and lowest scorers of each class. If unset, it is cross-validated.
    n: int | None = Field(None, ge=1)
    #: These causes are fair signs of the class, so the model may go on using them. Give ids, such as `c2`, or keys.
    fair: Names = ()
    forbid: Names = ()  #: The model must not use these causes, even if that costs accuracy. Give ids or keys.
    #: `keep` keeps the classifier's leaning towards each class, and `equal` treats the classes as equally common.
    #: A classifier's threshold decides its operating point either way.
    priors: Literal["keep", "equal"] = "keep"
    hold: Held = "specificity"  #: The repaired model's threshold keeps this rate as it was.
    #: Heads are trained on at most this many val images, in addition to the encoder's sample.
    max_images: int = Field(50_000, ge=100)
    #: The routed ensemble has an expert for at most this many causes. With 0, `auto` keeps to one head.
    experts: int = Field(8, ge=0, le=32)
    layers: Literal["all", "head"] = "head"  #: A baseline method trains these layers.
    minutes: float = Field(15, ge=0)  #: `auto` trains the backbone only if that is likely to take no longer than this.
    allow_worse: bool = False  #: If true, a method that you name is used even if it is clearly worse on val.
    #: The bundle abstains on images as doubtful as this share of val, such as 0.2. If unset, it never does.
    abstain: float | None = Field(None, gt=0, lt=1)

    @property
    def may_adjust(self) -> bool:
        """Whether the method may give the adjusted head, alone or with experts."""
        return self.method in ("auto", "adjusted", "ensemble")

    @property
    def can_forbid(self) -> bool:
        return self.method in ("auto", "adjusted", "edited-lora")

    @property
    def changes_backbone(self) -> bool:
        return self.method in get_args(LoraName) or (self.layers == "all" and self.method in get_args(BaselineName))

    @model_validator(mode="after")
    def _method_can_do_it(self) -> Self:
        if self.method == "slice" and not (self.phrase or "").strip():
            raise ValueError('the method "slice" needs words for the slice: set repair.phrase')
        if self.method == "ensemble" and not self.experts:
            raise ValueError('the method "ensemble" needs experts, and repair.experts is 0. Set it to 8')
        if both := sorted({*self.fair} & {*self.forbid}):
            raise ValueError(f"{both[0]} is in both repair.fair and repair.forbid. Clear one, as with repair.fair=null")
        if self.forbid and not self.can_forbid:
            raise ValueError(f'"{self.method}" cannot keep the model from using a cause: use "auto" with repair.forbid')
        return self


class DescentSettings(Section):
    epochs: int = Field(2, ge=1)  #: Training makes this many passes over the images.
    batch_size: int = Field(64, ge=2)  #: Each step takes this many images, over all workers.
    learning_rate: float = Field(1e-3, gt=0)  #: The learning rate peaks at this value.
    weight_decay: float = Field(0.01, ge=0)  #: AdamW applies this weight decay.
    flip: bool = False  #: If true, half of the batches are mirrored from left to right.


class BaselineSettings(Section):
    attributes: Names = ()  #: These columns give the groups. If empty, a repair uses the confirmed slices.
    group_dro_step: float = Field(0.01, ge=0)  #: GroupDRO moves its group weights by this step size.
    cvar_share: float = Field(0.2, gt=0, le=1)  #: CVaR-DRO averages this worst share of each batch.
    lff_q: float = Field(0.7, gt=0, le=1)  #: This is q in the generalised cross-entropy of LfF.
    jtt_weight: float = Field(20, ge=1)  #: JTT draws the first model's errors this many times as often.
    lisa_alpha: float = Field(2, gt=0)  #: LISA draws its mixing weights from Beta(alpha, alpha).
    mixup_alpha: float = Field(0.2, gt=0)  #: Mixup draws its mixing weights from Beta(alpha, alpha).
    irm_penalty: float = Field(1, ge=0)  #: The IRMv1 penalty has this weight.
    mmd_penalty: float = Field(1, ge=0)  #: The MMD penalty has this weight.
    focal_gamma: float = Field(2, ge=0)  #: This is the exponent of the focal loss.
    cb_beta: float = Field(0.9999, ge=0, lt=1)  #: This is beta in the effective number of a class's images.
    ldam_margin: float = Field(2, ge=0)  #: LDAM gives the rarest class this margin.


class HeadSettings(Section):
    epochs: int = Field(10, ge=1)  #: Training makes this many passes over the features.
    batch_size: int = Field(128, ge=2)  #: Each step takes this many images, over all workers.
    learning_rate: float = Field(3e-3, gt=0)  #: The learning rate peaks at this value.
    weight_decay: float = Field(1, ge=0)  #: AdamW applies this weight decay.

    @property
    def descent(self) -> DescentSettings:
        return DescentSettings(**self.model_dump())


class LoraSettings(DescentSettings):
    rank: int = Field(16, ge=1, le=1024)  #: Each adapter has this rank.
    subgroup_weight: float = Field(0.3, ge=0)  #: The auxiliary head's loss has this weight.
    fisher: bool = True  #: If false, every layer is adapted at one rate, whatever its Fisher information.
    #: Fisher information is measured on this many images inside the slices, and as many outside.
    fisher_images: int = Field(128, ge=1)
    edited_images: int = Field(10_000, ge=100)  #: `edited-lora` trains on this many images, in place of `epochs`.


class TrainSettings(DescentSettings):
    method: BaselineName = "erm"  #: This method trains the model.
    epochs: int = Field(5, ge=1)  #: Training makes this many passes over the images.
    layers: Literal["all", "head"] = "all"  #: These layers are trained.
    pretrained: bool = True  #: If false, training starts from random weights.
    #: The model is trained at this side in pixels. If unset, it keeps its own.
    resolution: int | None = Field(None, ge=32, le=2048)


class EncoderTrainingSettings(Section):
    """What is unset here is decided by the preset."""

    #: `lora` adapts a pretrained image-text encoder. `paper` is LADDER's recipe for mammograms.
    preset: Literal["lora", "paper"] = "lora"
    #: This transformers model becomes the text tower. `--model` is then a timm model, which becomes the image tower.
    text_model: str | None = None
    lora: bool | None = None  #: If false, every weight is trained, and not only adapters.
    #: This many top layers of each tower get adapters. If unset, it is 4 at light effort and all at full effort.
    layers: int | None = Field(None, ge=1)
    rank: int | None = Field(None, ge=1, le=1024)  #: Each adapter has this rank.
    augment: bool | None = None  #: If true, each image and report has two random views, and nothing is cached.
    crop_to_breast: bool | None = None  #: If true, each image is cropped to the breast, in audits too.
    resolution: Sides = ()  #: Images have this side in pixels, or with `text_model` this `[height, width]`.
    epochs: int | None = Field(None, ge=1)  #: Training makes this many passes over the pairs.
    batch_size: int | None = Field(None, ge=2)  #: Each step contrasts this many pairs, over all workers.
    #: A worker takes this many images at once. A lower number saves memory, and does not change the result.
    chunk_size: int | None = Field(None, ge=1)
    learning_rate: float | None = Field(None, gt=0)  #: The learning rate peaks at this value.
    weight_decay: float | None = Field(None, ge=0)  #: AdamW applies this weight decay.
    held_out: float = Field(0.2, gt=0, le=0.5)  #: This share of the patients is held out, to measure the encoder on.


class RaySettings(Section):
    batch_size: int = Field(32, ge=1)  #: One forward pass takes this many images.
    #: `actors` runs the image models on Ray Data, and `driver` never does. `auto` keeps short local passes there.
    extract_on: Literal["auto", "driver", "actors"] = "auto"
    #: `train` fits on Ray Train, and `driver` never does. `auto` keeps small local fits of heads in the driver.
    #: A baseline's head is always fitted there.
    fit_on: Literal["auto", "driver", "train"] = "auto"
    #: Ray Train starts this many workers. A network on GPUs gets one for each GPU instead.
    train_workers: int = Field(2, ge=1)
    #: This many GPUs are used. If unset, all are used that exist when the command starts.
    gpus: int | None = Field(None, ge=0)


class SpeedSettings(Section):
    compile: bool = True  #: If true, a network is compiled when one actor has over 15 minutes of work for it.
    #: If true, the classifier runs at 16 bits where the hardware allows. A close prediction may change.
    half_precision: bool = False
    gpu_decoding: bool = False  #: If true, plain JPEGs are decoded on the GPU. A close prediction may change.


class ServeSettings(Section):
    name: str = Field("ladder", pattern=r"^\w[\w.-]*$")  #: The model has this name in the routes under `/v2`.
    batch_size: int = Field(16, ge=1)  #: One forward pass takes at most this many images.
    min_replicas: int = Field(1, ge=1)  #: At least this many replicas run.
    #: At most this many replicas run. If unset, there may be one for each GPU, or as many as the cores allow.
    max_replicas: int | None = Field(None, ge=1)
    max_bytes: int = Field(64 * 2**20, ge=1)  #: A request may have this many bytes.
    max_pixels: int = Field(64_000_000, ge=1, le=MAX_PIXELS)  #: An image may have this many pixels.
    max_images: int = Field(64, ge=1)  #: A request may have this many images.
    max_queue: int = Field(256, ge=1)  #: At most this many images wait for an answer.
    #: At most this many bytes of requests are held, or `serve.max_bytes` if that is larger.
    max_queue_bytes: int = Field(256 * 2**20, ge=1)
    #: Some of the images are saved under this folder, in one for each day, for `ladder watch`. If unset, none are.
    save_to: str | None = None
    save_share: float = Field(0.1, gt=0, le=1)  #: This share of the images is saved, at random.
    save_bytes: int = Field(2**30, ge=1)  #: A server saves at most this many bytes in a day.

    @model_validator(mode="after")
    def _limits_agree(self) -> Self:
        if self.max_replicas and self.max_replicas < self.min_replicas:
            raise ValueError("max_replicas is under min_replicas")
        if self.max_queue < self.max_images:
            raise ValueError("max_queue is under max_images, so a full request could never be taken")
        return self


class Settings(Section):
    seed: int = Field(0, ge=0, lt=2**32)  #: This seeds every split, sample and permutation.
    #: This sets the defaults of the encoder, surrogates and language models. `auto` is `full` with GPUs, else `light`.
    effort: Literal["auto", "light", "full"] = "auto"
    data: DataSettings = DataSettings()  #: These settings say how to read your data.
    model: ModelSettings = ModelSettings()  #: These settings describe the classifier.
    preprocess: PreprocessSettings = PreprocessSettings()  #: These settings replace the model's own preprocessing.
    surrogates: Names | None = None  #: These further backbones help to find subgroups. If unset, none are used.
    encoder: EncoderSettings = EncoderSettings()  #: These settings choose the image-text model that names the slices.
    corpus: CorpusSettings = CorpusSettings()  #: These settings add sentences to the built-in vocabulary.
    llm: LanguageSettings = LanguageSettings()  #: These settings choose the language model that writes hypotheses.
    vlm: LanguageSettings = LanguageSettings()  #: These settings choose the model that captions and explains images.
    discover: DiscoverSettings = DiscoverSettings()  #: These settings control how slices are proposed.
    subgroups: SubgroupSettings = SubgroupSettings()  #: These settings control the search that needs no words.
    confounders: ConfounderSettings = ConfounderSettings()  #: These settings control the search that needs no errors.
    edits: EditSettings = EditSettings()  #: These settings control the test of whether the classifier uses a cause.
    confirm: ConfirmSettings = ConfirmSettings()  #: These settings set the evidence that a slice needs.
    slices: SliceSettings = SliceSettings()  #: These settings name the slices that you have kept.
    repair: RepairSettings = RepairSettings()  #: These settings choose the repair.
    baseline: BaselineSettings = BaselineSettings()  #: These settings tune the baseline training methods.
    head: HeadSettings = HeadSettings()  #: These settings apply when a baseline method trains only the head.
    lora: LoraSettings = LoraSettings()  #: These settings apply to the repair methods `lora` and `edited-lora`.
    train: TrainSettings = TrainSettings()  #: These settings apply to `ladder train`, and to baselines on all layers.
    #: These settings apply to `ladder train-encoder`.
    train_encoder: EncoderTrainingSettings = EncoderTrainingSettings()
    find: FindSettings = FindSettings()  #: These settings apply to `ladder find`.
    watch: WatchSettings = WatchSettings()  #: These settings apply to `ladder watch`.
    stress: StressSettings = StressSettings()  #: These settings apply to `ladder stress`.
    mlflow: MlflowSettings = MlflowSettings()  #: These settings log an audit to MLflow.
    ray: RaySettings = RaySettings()  #: These settings control how work is spread over the hardware.
    speed: SpeedSettings = SpeedSettings()  #: These settings control optimisations of the classifier's pass.
    serve: ServeSettings = ServeSettings()  #: These settings apply to the HTTP server.

    @model_validator(mode="after")
    def _words_need_an_encoder(self) -> Self:
        worded = {
            "corpus.file": self.corpus.file,
            "corpus.column": self.corpus.column,
            "llm.model": self.llm.named,
            "subgroups.class_similarity": self.subgroups.class_similarity,
            "discover.finder=b2t": self.discover.finder == "b2t",
            "repair.method=slice": self.repair.method == "slice",
        }
        if self.encoder.model is None and (dependent := [key for key, is_set in worded.items() if is_set]):
            raise ValueError(f"{dependent[0]} needs an encoder, and encoder.model is null")
        return self

    def distrustful(self) -> Self:
        """Without leave to run code or to send anything. That is given anew to each command, never read from a run."""
        forgotten = {
            "model": self.model.model_copy(update={"code": None, "trust_pickle": False}),
            "corpus": self.corpus.model_copy(update={"send_reports": False}),
            "llm": self.llm.without_endpoint(),
            "vlm": self.vlm.without_endpoint(),
            "serve": self.serve.model_copy(update={"save_to": None}),
            "mlflow": MlflowSettings(),
        }
        return self.model_copy(update=forgotten)
