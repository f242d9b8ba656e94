import time

from ladder_ray.report import terminal


def test_a_log_gets_one_line_for_many_short_counts(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_SECONDS_APART", 1)
    progress = terminal.TerminalProgress()
    with progress.stage("report", "Writing"):
        time.sleep(1.1)
        for done in (1, 2) * 5:
            progress.advance(done, 2, "batches")
    assert capsys.readouterr().err.count("Writing: 1 of 2 batches") == 1
