import time

from ladder_ray.report import progress as shown


def test_a_log_is_never_silent_for_long_and_says_the_step_and_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(shown, "_LONGEST_SILENCE", 0.2)
    monkeypatch.setattr(shown, "_TO_ESTIMATE", 0.1)
    progress = shown.TerminalProgress()
    with progress.following([{"read"}, {"write"}]):
        time.sleep(0.5)
        with progress.stage("write", "Writing"):
            progress.advance(900, 1000, "images")  # as after a resume, which says nothing of the rate
            time.sleep(0.5)
            progress.advance(901, 1000, "images")
            time.sleep(0.5)
    lines = capsys.readouterr().err.splitlines()
    assert lines[0].strip().startswith("Working: ")
    last = next(line for line in reversed(lines) if "left" in line)
    assert "[2/2] Writing: 901 of 1,000 images, about " in last
    assert not last.endswith(("about 0 s left", "about 1 s left"))
    assert lines[-1].startswith("done [2/2] Writing")


def test_many_short_counts_print_nothing(capsys):
    progress = shown.TerminalProgress()
    with progress.stage("report", "Writing"):
        for done in (1, 2) * 5:
            progress.advance(done, 2, "batches")
    assert capsys.readouterr().err.splitlines() == ["done Writing (0 s)"]
