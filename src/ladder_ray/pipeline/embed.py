"""Stages: run the encoder over the phrases, and over a sample of val."""

from collections.abc import Sequence

import numpy as np

from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import directions, from_sentences
from ladder_ray.data.table import Table
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.naming.phrases import FEW_CLASSES
from ladder_ray.discover.sampling import ValSplit
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.features import extract_embeddings
from ladder_ray.engine.runtime import Runtime
from ladder_ray.pipeline.records import AuxiliaryModels


def embed_corpus(runtime: Runtime, table: Table, classes: Sequence[str], models: AuxiliaryModels) -> None:
    """Fill the user's cache of text embeddings. That is slow on a CPU, but happens once for each encoder."""
    if models.encoder:
        present = np.unique(table.labels[~table.is_test]) if len(classes) <= FEW_CLASSES else ()
        with runtime.progress.stage("corpus", "Embedding the corpus"):
            phrases = [one for name in (None, *(classes[label] for label in present)) for one in vocabulary(name)]
            directions([*phrases, *from_sentences(models.corpus)], models.encoder.texts)


def embed_sample(runtime: Runtime, features: ImageFeatures, halves: ValSplit, encoder: LazyEncoder | None) -> Sample:
    """The features and the embeddings of the rows `halves.sampled`. With no encoder there are none."""
    if encoder is None:
        return Sample(features.examples(halves.sampled), np.empty((0, 0)))
    with runtime.progress.stage("embed", "Running the encoder on a sample"):
        embeddings = extract_embeddings(runtime, encoder, features.table, halves.sampled)
    return Sample(features.examples(halves.sampled), embeddings)
