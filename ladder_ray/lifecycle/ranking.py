"""Ranking a pool of unlabelled images by how like some weak images each is."""

import numpy as np
import pandas as pd

from ladder_ray.core.errors import InputError
from ladder_ray.data.table import Table
from ladder_ray.lifecycle.finished_run import FinishedRun
from ladder_ray.lifecycle.relevance import Relevance
from ladder_ray.monitoring.diversity import varied
from ladder_ray.report.formatting import counted
from ladder_ray.run.copies import copies_of
from ladder_ray.run.state import read_state


def rank(run: FinishedRun, pool: Table, wanted: Relevance, most: int) -> pd.DataFrame:
    """Return the `id`, `filepath` and `score` of the best images, without copies of each other or of audited ones."""
    say, scorer = run.runtime.progress.say, run.on(pool)
    audited = pool.fingerprints.isin(read_state(run.folder)[1]["fingerprint"].combine_chunks())
    if not len(rows := np.flatnonzero(~audited & ~pd.Series(pool.fingerprints[:]).duplicated())):
        raise InputError(f"All of the {len(pool):,} images under {pool.root} were audited. Give a pool of new images.")
    scores = wanted.of(scorer, rows)
    if (unread := np.isnan(scores)).all():
        raise InputError(
            f"None of the {len(rows):,} images under {pool.root} can be read, such as {pool.ids[rows[0]]}."
        )
    if unread.any():
        say(f"Left out {counted(unread.sum(), 'image')} that cannot be read, such as {pool.ids[rows[unread][0]]}.")
    best = np.argsort(-scores, kind="stable")[: min(most, (~unread).sum())]
    rows, relevance = rows[best], np.exp(scores[best])
    with run.runtime.progress.stage("copies", "Looking for copies"):
        copies, gone = copies_of(pool.take(rows), run.table, run.folder)
    if gone:
        say(f"{gone:,} of the audited images are no longer under {run.table.root}, so a copy of one may be listed.")
    if dropped := int(audited.sum() + copies.sum()):
        say(f"Left out as copies of audited images: {dropped:,}.")
    rows, relevance = rows[~copies], relevance[~copies]
    if run.encoder and len(rows):
        embeddings = scorer.embeddings(rows, wanted.detector).read("vector", np.arange(len(rows)))
        order, relevance = varied(relevance, embeddings)
        rows = rows[order]
    files = [str(pool.root / path) for path in pool.paths[rows]]
    return pd.DataFrame({"id": pool.ids[rows], "score": relevance, "filepath": files})
