from collections import Counter

import numpy as np
import pandas as pd
from simulated import audit

import ladder_ray
from ladder_ray.run.runs import RunFolder


def test_the_errors_of_every_output_are_listed_from_one_reading_of_each_table(tmp_path, monkeypatch):
    rng, names = np.random.default_rng(0), ["cat", "dog", "fox"]
    truth = rng.integers(2, size=(200, 3))
    logits = 4 * truth - 2 + rng.normal(size=truth.shape)
    table = pd.DataFrame(truth, columns=names).assign(features=list(logits), logits=list(logits))
    run = audit(table, tmp_path / "run", **{"model.classes": names, "model.multi_label": True})
    reads, read_table = Counter(), RunFolder.read_table
    monkeypatch.setattr(RunFolder, "read_table", lambda folder, name: reads.update([name]) or read_table(folder, name))
    listed = ladder_ray.errors(run)
    rows, outputs = np.nonzero((logits > 0) != truth)
    assert set(zip(listed.id.astype(int), listed.output, strict=True)) == set(
        zip(rows, np.array(names)[outputs], strict=True)
    )
    assert max(reads.values()) == 1
