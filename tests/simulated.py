"""Tables of features with a planted cause, for the commands that work from a finished run."""

import numpy as np
import pandas as pd

import ladder_ray

WIDTH = 12


def drawn(count, rng, weak_share=0.2):
    """Two classes. The `weak` images of the second lie on the wrong side of feature 0, and apart on feature 1."""
    labels, features = rng.integers(2, size=count), rng.normal(size=(count, WIDTH))
    weak = (labels == 1) & (rng.random(count) < weak_share)
    features[:, 0] += np.where(weak, -1, 4 * labels - 2)
    features[:, 1] += 7 * weak
    columns = {"id": [f"r{row}" for row in range(count)], "label": labels, "weak": weak}
    columns |= {
        "split": np.where(np.arange(count) % 5 < 3, "val", "test"),
        "site": rng.choice(["north", "south"], count),
    }
    return pd.DataFrame(columns | {f"feature_{at}": values for at, values in enumerate(features.T)})


def with_logits(rows, *, mended=False):
    score = rows.feature_0 + 0.6 * mended * rows.feature_1
    return rows.assign(logit_0=-score, logit_1=score)


def audit(rows, out, **settings):
    settings = {"ray.fit_on": "driver", "model.classes": ["cat", "dog"], **settings}
    return ladder_ray.audit(rows, out=out, settings=settings, progress=False)
