"""Ranking a pool of unlabelled images by how much each shows an attribute."""

import faiss
import numpy as np
import pandas as pd
import scipy
from PIL import Image

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.errors import InputError
from ladder_ray.core.properties import by_name
from ladder_ray.data.images import UnreadableImageError
from ladder_ray.data.table import Table
from ladder_ray.engine.finished_run import FinishedRun
from ladder_ray.monitoring.diversity import varied
from ladder_ray.report.formatting import counted
from ladder_ray.store.kept import Detector, LinearProbe

# Saving an image again, or at another size, moves its mean colours and its thumbnail by less than these.
_SAME_COLOURS, _SAME_PIXELS = 3 / 255, 0.1  # the second is relative to the image's contrast
_TWINS, _THUMBNAIL = 3, (32, 32)


def rank(run: FinishedRun, pool: Table, detector: Detector, sign: int, most: int) -> pd.DataFrame:
    """Return the `id`, `filepath` and `score` of the best images, without copies of each other or of audited ones."""
    say, scorer = run.runtime.progress.say, run.on(pool)
    audited = pd.Series(pool.fingerprints).isin(run.state.fingerprints).to_numpy()
    if not len(rows := np.flatnonzero(~audited & ~pd.Series(pool.fingerprints).duplicated())):
        raise InputError(f"All of the {len(pool):,} images under {pool.root} were audited. Give a pool of new images.")
    scores = sign * scorer.scores(detector, rows)
    if (unread := np.isnan(scores)).all():
        raise InputError(
            f"None of the {len(rows):,} images under {pool.root} can be read, such as {pool.ids[rows[0]]}."
        )
    if unread.any():
        say(f"Left out {counted(unread.sum(), 'image')} that cannot be read, such as {pool.ids[rows[unread][0]]}.")
    if not isinstance(detector, LinearProbe):  # its units are its own
        scores = 2 * scores / max(float(np.nanstd(scores)), 1e-9)
    best = np.argsort(-scores, kind="stable")[: min(most, (~unread).sum())]
    rows, relevance = rows[best], scipy.special.expit(scores[best])
    with run.runtime.progress.stage("copies", "Looking for copies"):
        copies = _copies(run, pool, rows, scorer.measures(rows, detector).read("properties", np.arange(len(rows))))
    if dropped := int(audited.sum() + copies.sum()):
        say(f"Left out as copies of audited images: {dropped:,}.")
    rows, relevance = rows[~copies], relevance[~copies]
    if run.encoder and len(rows):
        order, relevance = varied(relevance, scorer.embeddings(rows, detector).read("vector", np.arange(len(rows))))
        rows = rows[order]
    files = [str(pool.root / path) for path in pool.paths[rows]]
    return pd.DataFrame({"id": pool.ids[rows], "score": relevance, "filepath": files})


def _copies(run: FinishedRun, pool: Table, rows: Ints, measures: Floats) -> Bools:
    """Those that are audited images, resized or saved again. The stored colours say whose pixels to look at."""
    known = _colours(run.features().read("properties", np.arange(len(run.table))))
    distances, nearest = faiss.knn(_colours(measures), known, min(_TWINS, len(known)), faiss.METRIC_Linf)
    copies, unchecked = np.zeros(len(rows), bool), 0
    for at, place in np.argwhere(distances <= _SAME_COLOURS):
        if copies[at]:
            continue
        try:
            own, twin = _thumbnail(pool.image(rows[at])), _thumbnail(run.table.image(nearest[at, place]))
        except (InputError, UnreadableImageError):
            copies[at], unchecked = True, unchecked + 1
            continue
        apart, bar = np.abs(own - twin), _SAME_PIXELS * own.std()
        copies[at] = np.sqrt(np.mean(apart**2)) <= bar and apart.max() <= 4 * bar + _SAME_COLOURS
    if unchecked:
        run.runtime.progress.say(
            f"Audited images are missing from {run.table.root}, so {unchecked:,} with their colours count as copies."
        )
    return copies


def _colours(measures: Floats) -> Floats:
    named = by_name(measures)
    return np.column_stack([named["brightness"], named["centre"], named["edge"]]).astype(np.float32)


def _thumbnail(image: Image.Image) -> Floats:
    return np.asarray(image.resize(_THUMBNAIL, Image.Resampling.BICUBIC), np.float32) / 255
