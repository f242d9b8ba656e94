"""Logging a finished run to MLflow."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec

from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, LadderError, first_line
from ladder_ray.core.settings import MlflowSettings
from ladder_ray.run.findings import Findings
from ladder_ray.run.runs import RunFolder

_METRICS_AT_ONCE = 1000  # MLflow's limit
_LONGEST_NAME = 100  # of an output or a class in a key, which may have 250 characters


def check_mlflow(settings: MlflowSettings) -> None:
    if settings.uri and not find_spec("mlflow"):
        raise InputError("mlflow.uri needs MLflow. Install it with: pip install 'ladder-ray[mlflow]'")


def log_to_mlflow(run: RunFolder, findings: Findings, settings: MlflowSettings) -> None:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # or it reports its use to its makers
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    report = run.report if settings.full_report else run.shareable
    now, logged = round(1000 * time.time()), None
    metrics = [Metric(key, value, now, 0) for key, value in _figures(findings)]
    try:
        client = MlflowClient(settings.uri)
        found = client.get_experiment_by_name(settings.experiment)
        experiment = found.experiment_id if found else client.create_experiment(settings.experiment)
        logged = client.create_run(experiment, run_name=run.root.name).info.run_id
        for start in range(0, len(metrics), _METRICS_AT_ONCE):
            client.log_batch(logged, metrics[start : start + _METRICS_AT_ONCE])
        client.log_param(logged, "repair", findings.repair.method)
        client.log_text(logged, report.read().decode(), "report.html")
        client.set_terminated(logged)
    except Exception as error:  # MLflow passes on whatever its store raises
        if logged:
            with suppress(Exception):
                client.set_terminated(logged, "FAILED")
        raise LadderError(f"The run is whole in {run.root}, but MLflow did not take it: {first_line(error)}") from error


def _figures(findings: Findings) -> Iterator[tuple[str, float]]:
    """Kept slices have the same ids in every run, so their figures make a curve. Causes are only counted."""
    for output, own in zip([one.name for one in findings.outputs] or [""], findings.by_output(), strict=True):
        found: dict[str, float | None] = {"val/accuracy": own.val.accuracy, "causes": len(own.causes)}
        if test := own.repair.test:
            found |= {"test/accuracy": test.overall.original.accuracy, "test/auroc": test.original_auroc}
            found |= {"repaired/accuracy": test.overall.repaired.accuracy, "repaired/auroc": test.repaired_auroc}
        for result in own.classes:
            found[f"class/{_in_a_key(result.name)}"] = (result.test.original if result.test else result.val).accuracy
        found |= {f"kept/{_in_a_key(one.id)}": (one.test or one.val).inside.accuracy for one in own.kept}
        prefix = f"{_in_a_key(output)}/" if output else ""
        yield from ((prefix + key, value) for key, value in found.items() if value is not None)


def _in_a_key(name: str) -> str:
    """MLflow takes a key for a path. A name that has to be changed gets its hash, so that no two share a key."""
    plain = re.sub(r"[^\w. -]|^\.|[. ]$", "_", name[:_LONGEST_NAME])
    return name if name and plain == name else f"{plain}-{digest(name)[:8]}"
