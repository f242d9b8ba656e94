"""Everything that an audit starts from, read and checked before Ray starts or a file is written."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np
from torch import nn

from ladder_ray.core.classes import Classes, audited_classes
from ladder_ray.core.config import load_settings
from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import GroupedName, ModelSettings, Settings
from ladder_ray.data.cells import fold
from ladder_ray.data.corpus import read_corpus
from ladder_ray.data.reading import Data
from ladder_ray.data.vectors import Given
from ladder_ray.engine.cluster import Cluster
from ladder_ray.models.architecture import Loaded
from ladder_ray.models.checkpoint import Checkpoint
from ladder_ray.models.classifier import Classifier, load_classifier
from ladder_ray.models.language import language_model
from ladder_ray.models.loading import anchored, explained, handed_over
from ladder_ray.pipeline.inputs import Inputs, is_thrifty
from ladder_ray.pipeline.tools import LazyEncoder
from ladder_ray.repairs.fisher import adaptable_layers
from ladder_ray.store.handed import is_kept_model, kept_model
from ladder_ray.store.learnt import learnt_by
from ladder_ray.store.runs import RunFolder


def gather(data: Data, model: str | nn.Module | None, run: RunFolder, settings: Settings, progress: Progress) -> Inputs:
    """With no `model`, the data holds its features, and its logits unless a checkpoint has the last layer."""
    settings = _anchored(_imageless(settings) if model is None else settings)
    corpus = settings.corpus.file
    sentences = read_corpus(Location.of(corpus), settings.corpus, settings.data.encoding) if corpus else []
    for named in (one for one in (settings.llm, settings.vlm) if one.named):
        language_model(named).check()
    handed, given = None, None
    if model is None:
        given = Given.of(data.sheet.take(data.audited_files.rows.tolist()), logits=not settings.model.checkpoint)
        classifier = _read_out(given, data.own_class_names(), settings.model)
    else:
        source = _source(model, run, settings)
        handed = source if isinstance(source, Loaded) and not isinstance(model, str) else None
        classifier = load_classifier(source, settings, data.class_names, labels_are_words=not data.own_class_names())
    _check_positive(classifier, settings)
    table = data.audited(classifier.classes)
    train = data.train(classifier.classes) if settings.repair.changes_backbone else None
    if settings.repair.changes_backbone:
        _check_adaptable(classifier, lora=settings.repair.method == "lora")
    if settings.baseline.attributes and settings.repair.method in get_args(GroupedName):
        taught = [one.rows[~one.is_test] for one in (table, train) if one]
        data.attribute_values(settings.baseline.attributes, np.concatenate(taught), classifier.classes)
    cluster = Cluster(run.log, settings.ray.gpus)
    thrifty = partial(is_thrifty, settings, cluster)
    return Inputs(
        run=run,
        settings=settings,
        data=data,
        table=table,
        train_table=train,
        classifier=classifier,
        handed=handed,
        given=given,
        sentences=sentences,
        learnt=_learnt(classifier, settings),
        encoder=LazyEncoder(settings.encoder, thrifty, progress) if settings.encoder.model else None,
        cluster=cluster,
        progress=progress,
    )


def _source(model: str | nn.Module, run: RunFolder, settings: Settings) -> str | Loaded:
    if isinstance(model, nn.Module):
        with explained(type(model).__name__):
            return replace(handed_over(model), source=str(run.classifier))
    if not isinstance(model, str):
        raise InputError(f"The model cannot be a {type(model).__name__}. Give a name, a folder or a torch.nn.Module.")
    if model == str(run.classifier) and is_kept_model(run.classifier):
        return kept_model(run.classifier, settings.model.code)
    return model


def _learnt(classifier: Classifier, settings: Settings) -> set[str]:
    """The images that the model's own record lists, if Ladder trained or exported it."""
    place = settings.model.checkpoint or classifier.source or ""
    return learnt_by(Location.of(place)) if place.startswith("/") or "://" in place else set()


def _read_out(given: Given, names: Sequence[str], settings: ModelSettings) -> Classifier:
    if settings.checkpoint:
        checkpoint = Checkpoint.read(Location.of(settings.checkpoint), trust_pickle=settings.trust_pickle)
        weight, bias = checkpoint.last_layer(given.features, settings.prefix)
    else:
        weight, bias = given.layer
    outputs = Classes(tuple(names)) if len(names) == len(bias) else Classes.numbered(len(bias))
    classes, output = audited_classes(outputs, settings)
    return Classifier(None, None, Heads.of_layer(weight, bias, output, settings.threshold), classes, output)


def _imageless(settings: Settings) -> Settings:
    needy = {
        "repair.method": settings.repair.method in ("lora", "slice"),
        "repair.layers": settings.repair.changes_backbone,
        "discover.finder": settings.discover.finder == "b2t",
        "corpus.file": settings.corpus.file,
        "llm.model": settings.llm.named,
        "vlm.model": settings.vlm.named,
        "surrogates": settings.surrogates,
        "subgroups.class_similarity": settings.subgroups.class_similarity,
    }
    if key := next((key for key, given in needy.items() if given), None):
        raise InputError(f"That setting of {key} needs images and --model, and this audit has only features.")
    return load_settings(None, {"encoder.model": None, "surrogates": []}, settings)


def _check_positive(classifier: Classifier, settings: Settings) -> None:
    threshold, (first, second, *_) = settings.model.threshold, classifier.classes.names
    if (
        threshold
        and classifier.output is None
        and classifier.classes.are_named
        and fold(settings.data.positive or "") == fold(first)
    ):
        raise InputError(
            f'data.positive is "{first}", but model.threshold is on the probability of the second class, "{second}". '
            f"For that operating point, leave out data.positive and set model.threshold={1 - threshold:g}. "
            f'Sensitivity is then that of "{second}".'
        )


def _check_adaptable(classifier: Classifier, *, lora: bool) -> None:
    backbone = classifier.network
    tapped = backbone.tapped()
    if classifier.output is not None and len(tapped.head.weight) > 1:
        raise InputError(
            "A new backbone would change what a multi-label model says of its other labels. Repair the head instead."
        )
    if lora and not adaptable_layers(tapped.network, backbone.view.input_size):
        raise InputError(f"LoRA needs plain convolutions or linear layers, and {classifier.source} has none.")


def _anchored(settings: Settings) -> Settings:
    """With whole paths, since a later `ladder repair` may be run from another folder."""
    places = {"corpus.file": settings.corpus.file, "data.root": settings.data.root}
    places["model.checkpoint"] = settings.model.checkpoint
    models = {"encoder.model": settings.encoder.model}
    models |= {
        f"{key}.model": one.named for key, one in (("llm", settings.llm), ("vlm", settings.vlm)) if not one.endpoint
    }
    whole: dict[str, object] = {
        **{key: str(Location.of(one)) for key, one in places.items() if one},
        **{key: anchored(one) for key, one in models.items() if one},
        "surrogates": settings.surrogates and list(map(anchored, settings.surrogates)),
        "model.code": settings.model.code,
        "model.trust_pickle": settings.model.trust_pickle,
    }
    return load_settings(None, whole, settings)
