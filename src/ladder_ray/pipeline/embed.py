"""Stages: run the encoder over the phrases, and over a sample of val."""

from collections.abc import Sequence

import numpy as np

from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import directions, from_sentences
from ladder_ray.data.vocabulary import vocabulary
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.sampling import ValSplit
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.engine.features import extract_embeddings
from ladder_ray.engine.runtime import Runtime
from ladder_ray.pipeline.records import AuxiliaryModels


def embed_corpus(runtime: Runtime, classes: Sequence[str], models: AuxiliaryModels) -> None:
    """Fill the user's cache of text embeddings. That is slow on a CPU, but happens once for each encoder."""
    if models.encoder:
        with runtime.progress.stage("corpus", "Embedding the corpus"):
            bank = PhraseBank(classes, models.encoder.texts, vocabulary(), from_sentences(models.corpus))
            directions([*bank.vocabulary, *bank.corpus], bank)


def embed_sample(runtime: Runtime, features: ImageFeatures, halves: ValSplit, encoder: LazyEncoder | None) -> Sample:
    """The features and the embeddings of the rows `halves.sampled`. With no encoder there are none."""
    if encoder is None:
        return features.sample(halves.sampled, np.empty((0, 0)))
    with runtime.progress.stage("embed", "Running the encoder on a sample"):
        embeddings = extract_embeddings(runtime, encoder, features.table, halves.sampled)
    return features.sample(halves.sampled, embeddings)
