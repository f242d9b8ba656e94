"""The projection in closed form, beside 30 epochs of SGD as in LADDER's appendix B.7.

    python benchmarks/projection.py RUN...

Each RUN is a finished audit. Both are fitted to four fifths of its sample, and scored on the rest by the share
of the embeddings' variance within classes that they leave unexplained. SGD is one linear layer at a rate of 0.01. The
paper gives no more, so it gets momentum, several batch sizes, and inputs that are scaled, and centred within classes.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from stored import reopen

from ladder_ray.core.arrays import Floats, Ints, centre_within
from ladder_ray.discover.projection import fit_projection

BATCHES = (16, 64, 256)


def sgd(features: Floats, embeddings: Floats, strata: Ints, batch: int) -> Floats:
    torch.manual_seed(0)
    features, embeddings = (centre_within(one, strata).astype(np.float32) for one in (features, embeddings))
    x, y = (torch.tensor(one / one.std(axis=0).mean()) for one in (features, embeddings))
    layer = torch.nn.Linear(x.shape[1], y.shape[1])
    optimiser = torch.optim.SGD(layer.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)
    for _ in range(30):
        for rows in torch.randperm(len(x)).split(batch):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(layer(x[rows]), y[rows]).backward()
            optimiser.step()
    return layer.weight.detach().numpy().T * embeddings.std(axis=0).mean() / features.std(axis=0).mean()


def timed(fit: Callable[[], Floats]) -> tuple[float, Floats]:
    """The median of three."""
    seconds = []
    for _ in range(3):
        start, weight = time.monotonic(), fit()
        seconds.append(time.monotonic() - start)
    return float(np.median(seconds)), weight


def rows(run: str) -> None:
    sample = reopen(run).task.sample
    examples, embeddings = sample.examples, sample.embeddings
    arrays, out = (examples.observed.features, embeddings, examples.strata), np.arange(len(examples)) % 5 == 0
    features, embeddings, strata = (one[~out] for one in arrays)
    x, y = (centre_within(one[out], examples.strata[out]) for one in arrays[:2])
    fits = {"Closed form": lambda: fit_projection(features, embeddings, strata).weight}
    fits |= {f"SGD, batches of {batch}": partial(sgd, features, embeddings, strata, batch) for batch in BATCHES}
    results = {title: timed(fit) for title, fit in fits.items()}
    for title, (seconds, weight) in results.items():
        error, ratio = ((y - x @ weight) ** 2).sum() / (y**2).sum(), seconds / results["Closed form"][0]
        print(f"| {len(features):,} x {x.shape[1]:,} | {title} | {seconds:.2f} | {ratio:.0f} | {error:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+")
    print("| Images x features | Fit | Seconds | Times the closed form's | Error |\n" + "|---" * 5 + "|")
    for run in parser.parse_args().runs:
        rows(run)


if __name__ == "__main__":
    main()
