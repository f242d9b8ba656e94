import pytest

from ladder_ray.core.errors import InputError, LadderError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.run.runs import RunFolder


def claim(path):
    with RunFolder(Location.of(path)).claimed(Progress()):
        pass


@pytest.mark.parametrize("name", ["thesis.tex", "findings.json", "report.html"])
def test_a_folder_that_is_not_a_run_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text('{"format": 1}')
    with pytest.raises(InputError, match="not a run"):
        claim(tmp_path)
    with pytest.raises(InputError, match="is a file"):
        claim(tmp_path / name)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, '{"format": 1}')]


def test_a_command_killed_as_it_marked_the_folder_does_not_bar_the_next(tmp_path):
    (tmp_path / "ladder-manifest.json.0a1b2c3d.part").touch()
    claim(tmp_path)
    assert (tmp_path / "ladder-manifest.json").is_file()


def test_one_command_works_in_a_run_at_a_time(tmp_path):
    with RunFolder(Location.of(tmp_path)).claimed(Progress()), pytest.raises(LadderError, match="Another command"):
        claim(tmp_path)
    claim(tmp_path)


@pytest.mark.parametrize(("text", "message"), [('{"format": 99}', "Upgrade Ladder"), ('{"format": 1', "damaged")])
def test_findings_that_cannot_be_read_say_why(tmp_path, text, message):
    (tmp_path / "findings.json").write_text(text)
    with pytest.raises(InputError, match=message):
        RunFolder(Location.of(tmp_path)).read_findings()
