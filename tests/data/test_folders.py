"""Every file under DATA is read once, or is listed."""

import os
import unicodedata
import zipfile

import pytest

from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.reading import Data
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.unpack import unzipped

PETS = Classes(("cat", "dog"))
IMAGES = ["cat/1.png", "dog/2.png"]


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def make(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name, errors="replace")


def read(folder, **settings):
    table = Data(Location.of(folder), DataSettings(**settings)).audited(PETS)
    return table.paths[:].tolist(), sorted(one.what for one in table.left_out)


def test_each_file_is_read_or_listed(data):
    images = [f"cat/1.{ending}" for ending in ("heif", "ima", "jpe", "pnm")] + ["dog/1.2.840.1", "dog/IM0001"]
    others = ["README.md", "cat/._1.jpe", "cat/Thumbs.db", "cat/notes.txt", "loose.png"]
    make(data, [*images, *others, "cat/@eaDir/1.jpe/SYNOPHOTO_THUMB_M.jpg", "run/ladder-manifest.json", "run/a/b"])
    (data / "dog/gone.png").symlink_to("nowhere.png")
    assert read(data) == (images, sorted([*others, "cat/@eaDir/", "dog/gone.png", "run/"]))


def test_links_to_folders_are_followed_once(data, tmp_path):
    make(tmp_path, ["data/cat/1.png", "elsewhere/2.png"])
    links = {"dog": "../elsewhere", "cat/loop": "..", "cat/self": "self", "cat/up": "../..", "a cat": "cat"}
    for name, target in links.items():
        (data / name).symlink_to(target)
    assert read(data) == (IMAGES, ["a cat/", "cat/loop/", "cat/self", "cat/up/"])


@pytest.mark.parametrize("unlabelled", ["test/3.png", "test/unknown/3.png", "extra/cat/3.png"])
def test_images_with_no_class_or_split_are_left_out(data, unlabelled):
    make(data, [unlabelled, *(f"{split}/{name}" for split in ("train", "valid") for name in IMAGES)])
    assert read(data) == ([f"valid/{name}" for name in IMAGES], [unlabelled])


def test_images_that_the_folders_table_lacks_are_listed(data):
    make(data, [*IMAGES, "dog/3.png"])
    (data / "metadata.csv").write_text("file_name,label\n./cat/1.png,cat\ndog/2,dog\n")
    assert read(data) == (IMAGES, ["dog/3.png"])


def test_a_name_that_cannot_be_opened_is_shown(data):
    make(data, [*IMAGES, os.fsdecode(b"cat/caf\xe9.png")])
    with pytest.raises(InputError, match=r"cat/caf\\xe9\.png' is not UTF-8"):
        read(data)
    (data / "a.csv").write_text("file_name,label\ncat/1\0.png,cat\n")
    for place in (data / "a.csv", "cat/1\0.png"):
        with pytest.raises(InputError, match=r"cat/1\\x00\.png' holds a NUL"):
            read(place)


def test_a_path_is_found_without_its_extension_and_as_another_system_spells_it(data):
    stored = ["a7.png", unicodedata.normalize("NFD", "café/thé.png"), "photos/IMG_1.JPG"]
    make(data, [*stored, "a7.txt"])
    (data / "a.csv").write_text("image,label\na7,cat\ncafé/thé.png,cat\nPhotos/img_1.jpg,dog\n", encoding="utf-8")
    assert sorted(read(data / "a.csv")[0]) == stored
    make(data, ["a7.jpg"])
    (data / "a.csv").write_text("image,label\na7,cat\n")
    with pytest.raises(InputError, match=r"a7 does not exist.*\{image\}\.png"):
        read(data / "a.csv")


def read_zip(tmp_path, members):
    with zipfile.ZipFile(file := tmp_path / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    inside = unzipped(Location.of(file), RunFolder(Location.of(tmp_path / "run")), None, Progress())
    table = Data(Location.of(file), DataSettings(), unzipped=inside).audited(PETS)
    return [(table.root / path).read() for path in table.paths], table.labels.tolist()


@pytest.mark.parametrize("top", ["", "my data/"])
@pytest.mark.parametrize("more", [{"__MACOSX/._cat": ""}, {"metadata.csv": "file,y\ncat/1.png,0\ndog/2.png,1"}])
def test_a_zip_file_reads_as_the_folder_that_it_holds(tmp_path, top, more):
    members = {top * (name[0] != "_") + name: content for name, content in more.items()}
    assert read_zip(tmp_path, {top + name: name for name in IMAGES} | members) == ([b"cat/1.png", b"dog/2.png"], [0, 1])


def test_a_zip_file_is_not_unpacked_outside_its_folder_or_past_the_limit(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="outside its folder"):
        read_zip(tmp_path, {"cat/../../../../../1.png": "a"})
    monkeypatch.setattr("ladder_ray.run.unpack.MAX_MEMBER_BYTES", 100_000)
    with pytest.raises(InputError, match="over the limits"):
        read_zip(tmp_path, {f"cat/{at}.png": bytes(90_000) for at in range(4)})
    assert not list(tmp_path.rglob("*.png"))
