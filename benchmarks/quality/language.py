"""Appendix B.9.1 of LADDER: how well words predict each image's loss, beside the true attributes.

The paper embeds a caption of each image. Here its caption is the vocabulary's five phrases that the encoder finds most
true of it, for an image of its sample. Every prediction is a ridge regression's within a class, out of fold.
"""

from collections.abc import Iterator

import numpy as np
from scipy.stats import pearsonr, spearmanr
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks.quality.audited import Audited
from ladder_ray.core import heads
from ladder_ray.core.arrays import centre_within, rows_by
from ladder_ray.core.hypotheses import directions
from ladder_ray.data.vocabulary import vocabulary

PHRASES, FOLDS = 5, 5


def predicted(inputs: np.ndarray, losses: np.ndarray, labels: np.ndarray) -> np.ndarray:
    guesses, ridge = np.full(len(losses), losses.mean()), RidgeCV(np.logspace(-3, 4, 8))
    for rows in (rows for rows in rows_by(labels) if len(rows) >= 2 * FOLDS):
        dealt = KFold(FOLDS, shuffle=True, random_state=0)
        guesses[rows] = cross_val_predict(ridge, inputs[rows], losses[rows], cv=dealt)
    return guesses


def language_rows(audited: Audited) -> Iterator[dict[str, object]]:
    task, encoder = audited.stored.task, audited.stored.models.encoder
    sample = task.sample
    if encoder is None:
        raise SystemExit("The part language needs an encoder.")
    labels, logits = sample.examples.labels, task.features.head.logits(sample.examples.observed.features)
    losses = heads.losses(logits, labels)
    phrases = directions(vocabulary(), encoder.texts)
    captions = phrases[np.argsort(-centre_within(sample.embeddings, 0 * labels) @ phrases.T)[:, :PHRASES]].mean(axis=1)
    attributes = np.eye(audited.attributes.max() + 1)[audited.attributes[task.halves.sampled]]
    guesses = {
        name: predicted(inputs, losses, labels)
        for name, inputs in (("class", np.zeros((len(labels), 1))), ("attributes", attributes), ("words", captions))
    }
    pair = [centre_within(guesses[name], labels) for name in ("attributes", "words")]
    yield {
        **{f"rmse_{name}": np.sqrt(np.mean((guess - losses) ** 2)) for name, guess in guesses.items()},
        "spearman": spearmanr(*pair).statistic,
        "pearson": pearsonr(*pair).statistic,
    }
