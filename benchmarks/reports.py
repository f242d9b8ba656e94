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
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.data.images import decode
from ladder_ray.engine.encoder import encoder_source


def zero_shot(model: str, files: list[Path], names: list[str]) -> np.ndarray:
    """Each image's similarity to each bare name. -> (files, names)"""
    encoder = encoder_source(EncoderSettings(model=model)).build()
    crop = encoder.preprocessing.cropper()
    pixels = np.stack([crop(decode(file.read_bytes())) for file in files])
    return encoder.embed_images(pixels, 32) @ encoder.embed_texts(names).T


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
    names, files = sorted(set(test.true) - {arguments.normal}), [arguments.case / name for name in test.index]
    true = np.column_stack([test.true == name for name in names])
    models = {"base": arguments.base, "trained": str(run.findings.models.encoder)}
    aurocs = {key: roc_auc_score(true, zero_shot(model, files, names), average=None) for key, model in models.items()}
    table = pd.DataFrame(aurocs, index=names)
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(3))


if __name__ == "__main__":
    main()
