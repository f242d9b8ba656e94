"""Results in a real kernel."""

import html
import shutil

import nbformat
import pytest
from nbclient import NotebookClient


@pytest.mark.slow
def test_a_run_a_cause_a_probe_and_a_comparison_each_show_their_pictures(adapted, run, tmp_path):
    worse, better = run, shutil.copytree(adapted.path, tmp_path / "adapted")
    cells = {
        "run": f"import ladder_ray\nrun = ladder_ray.Run({str(worse)!r})\nrun",
        "cause": "run.findings.causes[0]",
        "probe": "ladder_ray.probe(run, 'a digit in red ink', progress=False)",
        "comparison": f"ladder_ray.compare({str(better)!r}, run, progress=False)",
        "table": "run.slices()",
    }
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells.values())])
    NotebookClient(notebook, timeout=600, kernel_name="python3").execute()
    shown = {
        name: html.unescape(cell.outputs[-1].data["text/html"])
        for name, cell in zip(cells, notebook.cells, strict=True)
    }
    assert all("data:image/jpeg" in shown[name] for name in ("run", "cause", "probe"))
    assert ('id="verdict"' in shown["run"], "<section" in shown["cause"]) == (True, False)
    assert "is not shown to be worse" in shown["comparison"]
    assert "cause_name" in shown["table"]
    assert "rejected" not in shown["table"]
