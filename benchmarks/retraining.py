"""Measure `keep`, `compare`, `find`, `watch` and `labels` against a case's `truth.csv`.

    python benchmarks/retraining.py equal FOLDER
    python benchmarks/retraining.py watch CASE RUN WEAK
    python benchmarks/retraining.py kept CASE RUN COLUMN
    python benchmarks/retraining.py find CASE FOLDER WEAK
    python benchmarks/retraining.py labels CASE FOLDER WEAK

WEAK is a pandas query that picks the true weak images from `truth.csv`, such as "domain != 'amazon'". FOLDER takes
the files that are made on the way. `labels` needs cleanlab.
"""

import inspect
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ladder_ray
from ladder_ray.commands.run import finished_run, open_run
from ladder_ray.core.progress import Progress
from ladder_ray.lifecycle.traffic import Monitor
from ladder_ray.lifecycle.traffic_sample import Traffic

app = typer.Typer(help=inspect.cleandoc(__doc__), rich_markup_mode=None, pretty_exceptions_enable=False)


def truth_of(case: Path, weak: str) -> pd.DataFrame:
    truth = pd.read_csv(case / "truth.csv", index_col="file_name")
    if "fine" in truth:  # a subclass is rare if it has under half of the usual number of training images
        counts = truth.fine[truth.split == "train"].value_counts()
        truth["rare"] = truth.fine.map(counts < counts.median() / 2)
    return truth.assign(weak=truth.eval(weak))


@app.command()
def equal(folder: Path, models: int = 21, images: int = 3000) -> None:
    """Each model sees the same images through its own noise, and has the same weak subgroup. Every pair is compared."""
    rng, runs = np.random.default_rng(0), []
    labels, shown = rng.integers(4, size=images), rng.normal(size=(images, 16))
    weak = rng.random(images) < 0.15
    shown[np.arange(images), labels] += np.where(weak, 1, 3)
    shown[:, 4] += 7 * weak
    rows = {
        "label": labels,
        "split": np.where(np.arange(images) % 2, "val", "test"),
        "site": rng.choice([*"abc"], images),
    }
    for at in range(models):
        features = shown + rng.normal(0, 0.7, shown.shape)
        table = pd.DataFrame(rows | {"features": list(features), "logits": list(features[:, :4])})
        settings = {"data.attribute_columns": "site", "ray.fit_on": "driver"}
        runs.append(ladder_ray.audit(table, out=folder / str(at), settings=settings, progress=False))
    found = [ladder_ray.compare(a, b, progress=False) for a, b in combinations(runs, 2)]
    causes = np.mean([len(run.findings.causes) for run in runs])
    print(f"{sum(not one for one in found)} of {len(found)} pairs have a regression. {causes:.1f} causes each.")


@app.command()
def watch(case: Path, run: str, weak: str, images: int = 200, draws: int = 10) -> None:
    """The traffic is drawn from test, whose features the run holds. For no drift, it has val's mix."""
    folder, settings = open_run(run, None, None)
    with finished_run(folder, settings, Progress()) as opened:
        table, rng, rows = opened.table, np.random.default_rng(0), []
        frame = opened.predictions.assign(weak=truth_of(case, weak).weak[table.ids[:]].to_numpy())
        monitor, test = Monitor(opened, opened.head, "original", settings), frame[table.is_test]
        features, measures = opened.features().places(np.arange(len(table))).read("vector", "properties")

        def watched(drawn: pd.DataFrame) -> dict[str, float]:
            at = drawn.index.to_numpy()
            known = (table.ids[at], table.fingerprints[at], features[at], np.full(len(at), -1))
            found = monitor.watch(Traffic(*known, table.take(at), measures[at]))
            true, (low, high) = (drawn.label == drawn.original).mean(), found.interval
            off = {"off": abs(found.expected_accuracy - true), "confidence off": abs(found.mean_confidence - true)}
            said = {"covered": low <= true <= high, "drifted": found.drifted, "doubted": bool(found.doubt)}
            return {"true": true, "expected": found.expected_accuracy, **off, "width": high - low, **said}

        for share in np.repeat(np.linspace(0, 1, 5), draws):
            counts = {True: round(images * share), False: images - round(images * share)}
            sides = (own.sample(min(counts[side], len(own)), random_state=rng) for side, own in test.groupby("weak"))
            rows.append({"share": share, **watched(pd.concat(sides))})
        by_share = pd.DataFrame(rows).groupby("share")
        print(by_share.mean().assign(worst=by_share.off.max()).round(3).to_string())
        cells, val = test.groupby(["label", "weak"]), frame[~table.is_test]

        def like_val() -> pd.DataFrame:
            counts = val.sample(images, replace=True, random_state=rng).groupby(["label", "weak"]).size()
            return pd.concat(own.sample(min(counts.get(key, 0), len(own)), random_state=rng) for key, own in cells)

        print(f"Drawn like val, {sum(watched(like_val())['drifted'] for _ in range(100))} of 100 are called drifted.")


@app.command()
def kept(case: Path, run: str, column: str) -> None:
    """RUN was audited with slices that were kept from another model."""
    finished, truth = ladder_ray.Run(run), pd.read_csv(case / "truth.csv", index_col="file_name")
    ids, members = finished.predictions().id, finished.kept()
    for one in finished.findings.kept:
        inside = np.where(ids.isin(members.id[members.kept == one.id]), "inside", "outside")
        print(one.name, pd.crosstab(truth[column][ids].to_numpy(), inside), sep="\n")


@app.command()
def find(case: Path, folder: Path, weak: str, seed: int = 0) -> None:
    """Val is cut in two: a quarter is audited, and the rest is the pool. Test measures the repairs."""
    truth, rows = truth_of(case, weak), pd.read_csv(case / "metadata.csv")
    val = rows[rows.split == "val"]
    pool = pd.concat([own.sample(frac=0.75, random_state=seed) for _, own in val.groupby("label")])
    for name in pool.file_name:
        (folder / "pool" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(case / name, folder / "pool" / name)

    def audited(added: pd.Series) -> ladder_ray.Run:
        table = rows[~rows.file_name.isin(pool.file_name) | rows.file_name.isin(added)]
        return ladder_ray.audit(table, model=case / "model", out=folder / "run", settings={"data.root": str(case)})

    def on_the_cause(run: ladder_ray.Run) -> float:
        test = run.predictions().set_index("id").query("split == 'test'")
        return (test.repaired == test.label)[truth.weak[test.index]].mean()

    first = audited(pool.file_name[:0])
    figures, ranked = {"none": on_the_cause(first)}, ladder_ray.find(first, folder / "pool", like="c1").id
    print(f"{first.findings.causes[0].name}: {truth.weak[ranked[:50]].mean():.0%} of the first 50 are truly weak.")
    for name, added in (("found", ranked[:100]), ("at random", pool.file_name.sample(100, random_state=seed))):
        figures[name] = on_the_cause(audited(added))
    print("The repair on the weak test images, by what was added:", {key: f"{one:.1%}" for key, one in figures.items()})


@app.command()
def labels(case: Path, folder: Path, weak: str) -> None:
    """cleanlab gets out-of-fold probabilities from the classifier's features, and then from the embeddings too."""
    from cleanlab.rank import get_label_quality_scores

    truth, rows, rng = truth_of(case, weak), pd.read_csv(case / "metadata.csv"), np.random.default_rng(0)
    names, indices = np.unique(rows.label, return_inverse=True)
    flipped = (rng.random(len(rows)) < 0.05) & (rows.split != "train")
    rows["label"] = names[(indices + flipped * rng.integers(1, len(names), len(rows))) % len(names)]
    run = ladder_ray.audit(rows, model=case / "model", out=folder / "run", settings={"data.root": str(case)})
    scores = {"Ladder": ladder_ray.labels(run).set_index("id").score}
    with finished_run(*open_run(run, None, None), Progress()) as opened:
        table, everything = opened.table, np.arange(len(opened.table))
        features = opened.features().read("vector", everything)
        spaces = {"features": features, "both": np.hstack([features, opened.embeddings(everything)])}
    for (name, x), strength in ((space, strength) for space in spaces.items() for strength in (0.01, 1)):
        model = make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=300))
        quality = get_label_quality_scores(
            table.labels, cross_val_predict(model, x, table.labels, method="predict_proba")
        )
        scores[f"cleanlab, {name}, C={strength}"] = pd.Series(-quality, table.ids)
    wrong = pd.Series(flipped.to_numpy(), rows.file_name)
    for name, own in scores.items():
        first, precision = own.nlargest(100).index, average_precision_score(wrong[own.index], own)
        print(f"{name}: AP {precision:.3f}, {(truth.weak[first] & ~wrong[first]).sum()} clean weak in the first 100")


if __name__ == "__main__":
    app()
