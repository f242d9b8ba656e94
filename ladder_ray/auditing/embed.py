"""Stages: run the encoder over the phrases, and over a sample of val."""

import numpy as np

from ladder_ray.auditing.records import AuxiliaryModels
from ladder_ray.core.arrays import Floats
from ladder_ray.core.classes import Classes
from ladder_ray.discover.sampling import ValSplit
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.engine.features import extract_embeddings
from ladder_ray.engine.runtime import Runtime


def embed_corpus(runtime: Runtime, classes: Classes, models: AuxiliaryModels) -> None:
    """Fill the user's cache of text embeddings. That is slow on a CPU, but happens once for each encoder."""
    if models.encoder:
        with runtime.progress.stage("corpus", "Reading the words to look for"):
            bank = models.phrase_bank(classes)
            bank.embed_all()
            _ = bank.class_embeddings  # while the encoder is loaded


def embed_sample(runtime: Runtime, features: FeatureSet, halves: ValSplit, encoder: LazyEncoder | None) -> Floats:
    """The embeddings of the rows `halves.sampled`. With no encoder there are none."""
    if encoder is None:
        return np.empty((0, 0))
    with runtime.progress.stage("embed", "Seeing what a sample of the images shows"):
        embeddings = extract_embeddings(runtime, encoder, features.table, halves.sampled)
    if not runtime.cluster.is_local:  # the actors have their own, and the search needs the driver's memory
        encoder.unload()
    return embeddings
