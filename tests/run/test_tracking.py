import time
from pathlib import Path

import numpy as np
import pytest
from simulated import audit, drawn, with_logits

import ladder_ray
from ladder_ray.core.location import Location
from ladder_ray.core.settings import MlflowSettings
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.tracking import log_to_mlflow


@pytest.mark.slow
def test_an_audit_is_logged_once_with_its_shareable_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    run = audit(with_logits(drawn(500, np.random.default_rng(0))), tmp_path / "run", **{"mlflow.uri": uri})
    ladder_ray.repair(run, progress=False)
    import mlflow

    client = mlflow.MlflowClient(uri)
    (logged,) = client.search_runs([client.get_experiment_by_name("ladder").experiment_id])
    assert logged.data.metrics["test/accuracy"] == run.findings.repair.test.overall.original.accuracy
    assert "For sharing" in Path(client.download_artifacts(logged.info.run_id, "report.html")).read_text()
    assert "mlflow.db" not in Path(run.path, "findings.json").read_text()
    assert mlflow.telemetry.get_telemetry_client() is None


@pytest.mark.slow
def test_every_class_has_a_key_of_its_own_and_a_failed_log_is_ended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, settings = ["<5mm", ">5mm", ".", "..", "a/", "a//b", "plain"], MlflowSettings(uri=f"sqlite:///{tmp_path}/db")
    run = RunFolder(Location.of(Path(__file__).parents[1] / "released/0.3.0/run"))
    findings = run.read_findings()
    classes = tuple(findings.classes[0].model_copy(update={"name": name}) for name in names)
    with pytest.raises(ladder_ray.LadderError, match="MLflow did not take it"):  # this run has no report
        log_to_mlflow(run, findings.model_copy(update={"classes": classes}), settings)
    import mlflow

    client = mlflow.MlflowClient(settings.uri)
    (logged,) = client.search_runs([client.get_experiment_by_name("ladder").experiment_id])
    assert logged.info.status == "FAILED"
    assert sum(key.startswith("class/") for key in logged.data.metrics) == len(names)
    assert time.time() - client.get_metric_history(logged.info.run_id, "class/plain")[0].timestamp / 1000 < 600
