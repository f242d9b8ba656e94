"""Stage: load the classifier, the labels and the corpus, and check them, before Ray starts or a file is written."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
from torch import nn

from ladder_ray.auditing.records import Model
from ladder_ray.core.classes import Classes, audited_classes, output_classes, threshold_of
from ladder_ray.core.config import load_settings
from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.settings import GroupedName, LoraName, ModelSettings, Settings
from ladder_ray.core.tasks import Task
from ladder_ray.data.cells import class_key
from ladder_ray.data.corpus import Corpus, corpus_of, read_corpus
from ladder_ray.data.precomputed import Precomputed
from ladder_ray.data.reading import Data
from ladder_ray.data.table import Table
from ladder_ray.discover.class_groups import stated_groups
from ladder_ray.engine.encoder import encoder_source
from ladder_ray.engine.network_jobs import check_adaptable
from ladder_ray.models.architecture import Loaded
from ladder_ray.models.checkpoint import Checkpoint
from ladder_ray.models.classifier import Classifier, load_classifier
from ladder_ray.models.hub import at_commit, load_errors
from ladder_ray.models.language import language_model
from ladder_ray.models.loading import anchored, explained, from_module
from ladder_ray.run.in_memory import is_stored_model, stored_model
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.training_record import learnt_by_name


def checked_settings(settings: Settings, *, has_images: bool) -> Settings:
    return _with_commits(_with_absolute_paths(settings if has_images else _without_images(settings)))


def corpus(data: Data, settings: Settings) -> Corpus:
    if file := settings.corpus.file:
        return read_corpus(Location.of(file), settings.corpus, settings.data.encoding)
    return corpus_of(data, settings.corpus) if settings.corpus.column else Corpus()


def check_auxiliary_models(settings: Settings) -> None:
    """Refuse a language model or an encoder that cannot be had, without loading it."""
    for named in (one for one in (settings.llm, settings.vlm) if one.named):
        language_model(named).check()
    if settings.encoder.model:
        encoder_source(settings.encoder).fingerprint()


def model(named: str | nn.Module | None, data: Data, run: RunFolder, settings: Settings) -> Model:
    """With none `named`, the data holds its features, and its logits unless a checkpoint has the last layer."""
    precomputed, in_memory = None, None
    if named is None:
        precomputed = Precomputed.of(data.audited_files.sheet, logits=not settings.model.checkpoint)
        loaded = _last_layer(precomputed, data.own_class_names(), settings.model)
    else:
        source = model_source(named, run, settings)
        in_memory = source if isinstance(source, Loaded) and not isinstance(named, str) else None
        loaded = load_classifier(source, settings, data.class_names, labels_are_words=not data.own_class_names())
    tasks = _output_tasks(loaded, data, settings.model)
    if precomputed and precomputed.scores == "sigmoid" and loaded.output is None and not tasks:
        _require_stated_form(settings.model)
    tasks = tasks or (Task(loaded.classes, loaded.head),)
    _check_positive(tasks[0], settings)
    for task in tasks:
        stated_groups(settings.discover.class_groups, task.classes.names)
    place = settings.model.checkpoint or loaded.source
    return Model(loaded, tasks, precomputed, in_memory, learnt_by_name(place) if place else set())


def with_own_decoding(settings: Settings, classifier: Classifier) -> Settings:
    """An exported model is given the window, the frame and the turning that it was made for, unless others are set."""
    if (own := classifier.decoding) is None:
        return settings
    data = settings.data
    window, frame = data.window or own.window, own.frame if data.frame is None else data.frame
    update = {"window": window, "frame": frame, "upright": data.upright and own.upright}
    return settings.model_copy(update={"data": data.model_copy(update=update)})


def _output_tasks(model: Classifier, data: Data, settings: ModelSettings) -> tuple[Task, ...]:
    """Each output of a multi-label model as a task of two classes. For any other model there are none."""
    count, multi_label = len(model.classes.names), settings.multi_label
    if model.output is not None:
        return ()
    if multi_label is None:
        multi_label = model.says_multi_label or bool(settings.thresholds) or data.is_multi_label(model.classes)
    if not multi_label:
        if settings.threshold and count > 2:
            raise InputError("model.threshold is for two classes. For a multi-label model, set model.multi_label=true.")
        return ()
    weight, bias, outputs = model.head.weight[0], model.head.bias[0], []
    recorded: dict[int | None, float] = dict(enumerate(model.thresholds))
    for classes in output_classes(model.classes):
        threshold = threshold_of(classes.output, count, settings) or recorded.get(classes.output)
        head = Heads.of_layer(weight, bias, classes.output, threshold)
        outputs.append(Task(classes, head))
    return tuple(outputs)


def _require_stated_form(settings: ModelSettings) -> None:
    if settings.multi_label is None:
        raise InputError(
            "The table's scores lie between 0 and 1 and do not add up to 1, as those of several sigmoids do. If each "
            "output is a yes or a no of its own, set model.multi_label=true. If the highest is the answer, set "
            "model.multi_label=false."
        )


def table(data: Data, model: Model, settings: Settings) -> Table:
    """The val and test rows. If the repair is to learn from the train rows too, those are checked now."""
    classes = [task.classes for task in model.tasks]
    table, train = data.audited_outputs(classes) if len(classes) > 1 else data.audited(classes[0]), None
    if settings.repair.changes_backbone:
        check_adaptable(model.classifier.network, classes[0], lora=settings.repair.method in get_args(LoraName))
        train = data.train(classes[0])
    if settings.baseline.attributes and settings.repair.method in get_args(GroupedName):
        rows = [one.rows[~one.is_test] for one in (table, train) if one]
        data.attribute_values(settings.baseline.attributes, np.concatenate(rows), classes[0])
    return table


def model_source(model: str | nn.Module, run: RunFolder, settings: Settings) -> str | Loaded:
    if isinstance(model, nn.Module):
        with explained(type(model).__name__):
            return replace(from_module(model), source=str(run.classifier))
    if not isinstance(model, str):
        raise InputError(f"The model cannot be a {type(model).__name__}. Give a name, a folder or a torch.nn.Module.")
    if model == str(run.classifier) and is_stored_model(run.classifier):
        return stored_model(run.classifier, settings.model.code)
    return model


def _last_layer(precomputed: Precomputed, names: Sequence[str], settings: ModelSettings) -> Classifier:
    if settings.checkpoint:
        checkpoint = Checkpoint.read(Location.of(settings.checkpoint), trust_pickle=settings.trust_pickle)
        weight, bias = checkpoint.last_layer(precomputed.features, settings.prefix)
    else:
        weight, bias = precomputed.layer
    outputs = Classes(tuple(names)) if len(names) == len(bias) else Classes.numbered(len(bias))
    classes, output = audited_classes(outputs, settings)
    head = Heads.of_layer(weight, bias, output, threshold_of(output, len(bias), settings))
    return Classifier(None, None, head, classes, output)


def _without_images(settings: Settings) -> Settings:
    """Refuse the settings that need images, and turn off the defaults that do."""
    needy = {
        "repair.method": settings.repair.method in (*get_args(LoraName), "slice"),
        "repair.layers": settings.repair.changes_backbone,
        "discover.finder": settings.discover.finder == "b2t",
        "corpus.file": settings.corpus.file,
        "corpus.column": settings.corpus.column,
        "llm.model": settings.llm.named,
        "vlm.model": settings.vlm.named,
        "surrogates": settings.surrogates,
        "subgroups.class_similarity": settings.subgroups.class_similarity,
    }
    if key := next((key for key, is_set in needy.items() if is_set), None):
        raise InputError(f"That setting of {key} needs images and --model, and this audit has only features.")
    return load_settings(None, {"encoder.model": None, "surrogates": []}, settings)


def _check_positive(task: Task, settings: Settings) -> None:
    threshold, (first, second, *_) = settings.model.threshold, task.classes.names
    if (
        threshold
        and task.classes.output is None
        and task.classes.are_named
        and class_key(settings.data.positive or "") == class_key(first)
    ):
        raise InputError(
            f'data.positive is "{first}", but model.threshold is on the probability of the second class, "{second}". '
            f"For that operating point, leave out data.positive and set model.threshold={1 - threshold:g}. "
            f'Sensitivity is then that of "{second}".'
        )


def _with_commits(settings: Settings) -> Settings:
    """The run stores these names, and a push to the hub must not change what they mean."""
    encoder, surrogates = settings.encoder, []
    if encoder.model:
        encoder = encoder.model_copy(update={"model": encoder_source(encoder).name})
    for name in settings.surrogates or ():
        with load_errors(f"The surrogate {name} does not load"):
            surrogates.append(at_commit(name))
    return settings.model_copy(update={"encoder": encoder, "surrogates": settings.surrogates and tuple(surrogates)})


def _with_absolute_paths(settings: Settings) -> Settings:
    """A later `ladder repair` may be run from another folder."""
    places = {"corpus.file": settings.corpus.file, "data.root": settings.data.root}
    places |= {"model.checkpoint": settings.model.checkpoint, "slices.file": settings.slices.file}
    places["data.corrections"] = settings.data.corrections
    models = {"encoder.model": settings.encoder.model}
    language = {"llm.model": settings.llm, "vlm.model": settings.vlm}
    models |= {key: chosen.named for key, chosen in language.items() if not (chosen.endpoint or chosen.replies)}
    whole: dict[str, object] = {
        **{key: str(Location.of(one)) for key, one in places.items() if one},
        **{key: anchored(one) for key, one in models.items() if one},
        "surrogates": settings.surrogates and list(map(anchored, settings.surrogates)),
    }
    return load_settings(None, whole, settings)
