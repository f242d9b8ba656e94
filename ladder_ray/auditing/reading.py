"""Stage: measure whether the encoder can read these images, and score them for the concepts that it can see."""

from collections.abc import Sequence

import numpy as np

from ladder_ray.auditing.records import AuxiliaryModels, Reading, TaskData
from ladder_ray.core.arrays import Floats, Ints, chunks
from ladder_ray.core.concepts import Concept, contrasts, measure_concepts
from ladder_ray.data.reports import mentioned
from ladder_ray.data.table import Table
from ladder_ray.discover.linear_probe import logit_scale
from ladder_ray.discover.naming.readability import can_read, class_auroc
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.engine.features import extract_embeddings
from ladder_ray.engine.runtime import Runtime

_ROWS_AT_ONCE = 100_000  # whose embeddings are held together


def read(
    runtime: Runtime,
    features: FeatureSet,
    sampled: Ints,
    embeddings: Floats,
    tasks: Sequence[TaskData],
    models: AuxiliaryModels,
    *,
    check: bool,
) -> Reading:
    """Reports decide where there are any: val's own, or those that the encoder was measured on when it was trained."""
    if (encoder := models.encoder) is None:
        return Reading()
    table, recorded = features.table, encoder.record.concepts if encoder.record else ()
    phrases = list(dict.fromkeys((*models.corpus.concepts, *(one.phrase for one in recorded))))
    rivals = [one.phrase for one in recorded] or models.corpus.concepts  # as when its thresholds were set
    texts = encoder.texts.embed_texts(phrases).T @ contrasts(phrases, rivals) if phrases else embeddings.T[:, :0]
    classes = () if tasks[0].task.name else tasks[0].classes
    concepts = _measured(table, classes, sampled, embeddings @ texts, phrases, models) + list(recorded)
    if not concepts:
        banks = [models.phrase_bank(part.task.classes) for part in tasks]
        aurocs = [class_auroc(part.sample, bank) for part, bank in zip(tasks, banks, strict=True)]
        return Reading(can_read(embeddings, banks[0], aurocs) or not check, float(np.mean(aurocs)))
    if not any(one.readable for one in concepts):
        return Reading(not check, None, tuple({one.phrase: one for one in reversed(concepts)}.values()))
    with runtime.progress.stage("concepts", "Running the encoder on all of val and test"):
        scores = _similarities(runtime, encoder, features, texts, models)
    on_val = _measured(table, classes, features.val, scores[features.val], phrases, models)
    concepts = list({one.phrase: one for one in (*recorded, *on_val)}.values())
    scorers, by_key = {}, {}
    for concept in (concept for concept in concepts if concept.readable):
        column = phrases.index(concept.phrase)
        scale = logit_scale(embeddings @ texts[:, column])
        scorers[concept.phrase] = scorer = encoder.probe(scale * texts[:, column], -scale * concept.threshold)
        by_key[scorer.key] = scale * (scores[:, column] - concept.threshold)
    paired = frozenset(concept.phrase for concept in on_val)
    return Reading(bool(scorers) or not check, None, tuple(concepts), scorers, by_key, paired)


def _measured(
    table: Table, classes: Sequence[str], rows: Ints, scores: Floats, phrases: list[str], models: AuxiliaryModels
) -> list[Concept]:
    """On those of the rows that have a report and a score."""
    reports = models.corpus.reports
    usable = np.isin(table.rows[rows], list(reports)) & ~np.isnan(scores).any(axis=1)
    true = mentioned([reports[row] for row in table.rows[rows[usable]].tolist()], phrases)
    labels = np.array(classes, object)[table.labels[rows[usable]]] if classes else None
    return measure_concepts(phrases, scores[usable], true, table.groups_of(rows[usable]), labels)


def _similarities(
    runtime: Runtime, encoder: LazyEncoder, features: FeatureSet, texts: Floats, models: AuxiliaryModels
) -> Floats:
    """Of every row to each text. NaN where the encoder has seen the report, since it could answer from memory."""
    table, scores = features.table, np.full((len(features.table), texts.shape[1]), np.nan, np.float32)
    rows = np.flatnonzero(features.shards.readable & ~models.seen(table))
    for some in (rows[at] for at in chunks(len(rows), _ROWS_AT_ONCE)):
        scores[some] = extract_embeddings(runtime, encoder, table, some) @ texts
    return scores
