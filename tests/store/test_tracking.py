from pathlib import Path

import numpy as np
import pytest
from simulated import audit, drawn, with_logits

import ladder_ray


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
