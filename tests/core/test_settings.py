import pytest

from ladder_ray.core.config import load_settings, parse_overrides
from ladder_ray.core.errors import InputError
from ladder_ray.core.settings import Settings


def test_overrides_beat_the_file_which_beats_the_base(tmp_path):
    file = tmp_path / "ladder.yaml"
    file.write_text("seed: 3\nrepair:\n  n: 10\n  method: ensemble\nllm:\n  # model: none yet\n")
    base = load_settings(overrides={"seed": 1, "confirm.min_gap": 0.2})
    settings = load_settings(file, parse_overrides(["repair.n = 20"]), base)
    assert (settings.seed, settings.repair.n, settings.repair.method) == (3, 20, "ensemble")
    assert settings.confirm.min_gap == 0.2


@pytest.mark.parametrize("name", ["no", "010", "1e3", "2020-01-01"])
def test_a_name_that_yaml_would_convert_stays_text(tmp_path, name):
    file = tmp_path / "ladder.yaml"
    file.write_text(f"data:\n  group_column: {name}\n")
    assert load_settings(file).data.group_column == name


@pytest.mark.parametrize(("given", "columns"), [("site", ("site",)), ("[site, age]", ("site", "age")), ("null", ())])
def test_a_list_setting_takes_one_name_or_several(given, columns):
    overrides = parse_overrides([f"data.attribute_columns={given}"])
    assert load_settings(overrides=overrides).data.attribute_columns == columns


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(tmp_path, encoding):
    file = tmp_path / "ladder.yaml"
    file.write_bytes("seed: 7\r\n".encode(encoding))
    assert load_settings(file) == Settings(seed=7)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("repair.metod=auto", 'Did you mean "repair.method"'),
        ("repair.method=magic", 'repair.method cannot be "magic"'),
        ("repair.method=slice", "set repair.phrase"),
        ("confirm.min_gap=nan", "confirm.min_gap"),
        ("seed", "key=value"),
        ("llm.endpoint=http://127.0.0.1:1/v1", "needs a model"),
        ("llm.endpoint=http://me:secret@127.0.0.1/v1", "no user name or password"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message) as caught:
        load_settings(overrides=parse_overrides([assignment]))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "given twice"),
        ("- a\n- b", "key: value"),
        ("a: [", "not valid YAML"),
        ("#" * 200_000, "too large"),
        ("data: &loop\n  more: *loop", "not valid YAML"),
    ],
    ids=["repeat", "list", "broken", "large", "loop"],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    file = tmp_path / "ladder.yaml"
    file.write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(file)
