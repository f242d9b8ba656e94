import pytest

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location


@pytest.fixture(params=["disk", "gcs", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    return Location.of(tmp_path if request.param == "disk" else request.getfixturevalue(request.param)(tmp_path.name))


@pytest.mark.parametrize("name", ["plain", "a b+c", "50%20 é?#&=@:"])
def test_a_place_is_found_again_by_its_text(folder, name):
    (folder / name / "file").write(b"first")
    (folder / name / "file").write(b"second")
    assert Location.of(str(folder / name / "file")).read() == b"second"
    assert folder.files() == [f"{name}/file"]


def test_many_files_are_described_at_once(folder):
    for name in ("a/1", "a/22", "b/333"):
        (folder / name).write(name.encode())
    infos = folder.infos(["b/333", "a/1", "a/absent", "absent/1"])
    assert [one.size if one.is_file else None for one in infos] == [5, 3, None, None]


def test_a_folder_is_vacant_only_with_nothing_under_it_and_is_removed_whole(folder):
    (folder / "a/b/c").write(b"deep")
    assert (folder.is_vacant(), (folder / "absent").is_vacant()) == (False, True)
    (folder / "a").remove()
    assert folder.files() == []


def test_a_write_that_fails_leaves_no_draft(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(OSError, match="taken"):
        Location.of(tmp_path / "taken").write(b"content")
    assert [one.name for one in tmp_path.iterdir()] == ["taken"]


@pytest.mark.parametrize("uri", ["s3://key:hunter2@bucket/a", "s3://key:hunter2/x@bucket", "s3://b?secret_key=hunter2"])
def test_credentials_in_a_uri_are_refused_and_not_repeated(uri):
    with pytest.raises(InputError, match="may not hold credentials") as caught:
        Location.of(uri)
    assert "hunter2" not in str(caught.value)


def test_a_store_that_refuses_is_named(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(InputError, match=r"cannot be opened.*ACCESS_DENIED"):
        Location.of(s3("anything"))
    with pytest.raises(InputError, match="s3:// or gs://"):
        Location.of("http://127.0.0.1/data")
