"""A run from someone else may read again what it has audited, and none of the user's other images or models."""

from pathlib import Path

from ladder_ray.data.table import Table
from ladder_ray.models.classifier import Classifier
from ladder_ray.run.provenance import DATA, MODEL, OtherInputError
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.shards import Shards
from ladder_ray.run.state import stored_rows, stored_state


def require_audited_inputs(run: RunFolder, table: Table, classifier: Classifier) -> None:
    """Their hashes show it, since nobody can write down the hash of a file that they do not have."""
    if not run.unchanged or classifier.backbone is None:
        return
    state, others = stored_state(run), ""
    source = classifier.source or ""
    is_a_place = "model.checkpoint" in run.unchanged or (MODEL in run.unchanged and _is_a_place(source))
    if is_a_place and not (state and state.backbone == classifier.backbone.fingerprint):
        others = f"the classifier {source}"
    if run.unchanged & {DATA, "data.root"}:
        rows = stored_rows(run)
        known = set(rows["fingerprint"].to_pylist() if rows else ())
        if not known.issuperset(table.fingerprints):  # those that were left out have features too
            for folder in (
                entry.base_name for entry in run.stages.entries() if entry.base_name.startswith("features-")
            ):
                known.update(table.fingerprints[~Shards.found(run.stages / folder, table.fingerprints).missing])
        if new := len(set(table.fingerprints) - known):
            others = f"{new:,} of the images under {table.root}"
    if others:
        raise OtherInputError(
            f"{run.root} is not known to be your own run, and nothing shows that it audited {others}. "
            f"If they belong in it, run `ladder audit` with your data and model, and --out {run.root}."
        )


def _is_a_place(model: str) -> bool:
    return "://" in model or Path(model.rpartition(":")[2]).exists()
