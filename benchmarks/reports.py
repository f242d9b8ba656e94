"""Score an encoder from `ladder train-encoder`, and the names that an audit gave with it, against true diagnoses.

    python benchmarks/reports.py CASE RUN BASE [--column diagnosis] [--normal normal]

CASE has a `truth.csv` with that column. RUN audited CASE with the trained encoder, and BASE is where that started.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import ladder_ray
from ladder_ray.commands.run import finished_run, open_run
from ladder_ray.core.progress import Progress


def zero_shot(run: str, model: str, ids: pd.Index, names: list[str]) -> np.ndarray:
    """Each image's similarity to each bare name, at the encoder's full resolution. -> (ids, names)"""
    with finished_run(*open_run(run, None, {"encoder.model": model, "effort": "full"}), Progress()) as opened:
        rows = pd.Index(opened.table.ids[:]).get_indexer(ids)
        return opened.embeddings(rows) @ opened.encoder.texts.embed_texts(names).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("run")
    parser.add_argument("base")
    parser.add_argument("--column", default="diagnosis")
    parser.add_argument("--normal", default="normal")
    arguments = parser.parse_args()
    run, truth = ladder_ray.Run(arguments.run), pd.read_csv(arguments.case / "truth.csv", index_col="file_name")
    test = run.predictions().set_index("id").query("split == 'test'")
    test = test.assign(true=truth[arguments.column], wrong=test.label != test.original)
    print(test.groupby("true").wrong.agg(["size", "mean"]).round(2))
    members = run.members()
    for one in (one for one in run.findings.with_status("confirmed") if one.source == "reports"):
        own = test[test.label == one.class_name]
        inside = own.index.isin(members.id[members.slice == one.id])
        print(one.name, pd.crosstab(own.true, np.where(inside, "inside", "outside")), sep="\n")
    names = sorted(set(test.true) - {arguments.normal})
    true = np.column_stack([test.true == name for name in names])
    models = {"base": arguments.base, "trained": str(run.findings.models.encoder)}
    scores = {key: zero_shot(arguments.run, model, test.index, names) for key, model in models.items()}
    aurocs = {key: roc_auc_score(true, one, average=None) for key, one in scores.items()}
    table = pd.DataFrame(aurocs, index=names)
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(3))


if __name__ == "__main__":
    main()
