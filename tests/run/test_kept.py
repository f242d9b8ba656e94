from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.scorers import Column, EmbeddingProbe, Measure
from ladder_ray.run.kept import KeptSlice, add_kept, read_kept, rename_kept

DARK = KeptSlice(id="c1", name="dark", detector=Measure(measure="brightness", under=0.2))
PROBED = KeptSlice(
    id="c1",
    name="cats outdoors",
    classes={"no": "with", "010": "without"},
    detector=EmbeddingProbe(encoder="some/encoder", bias=-1e-7, weights=np.arange(768) / 7),
)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "slices.yaml"


def test_a_slice_is_added_once_under_a_new_id(file):
    assert [one.id for one in add_kept(Location.of(file), [DARK, PROBED])] == ["k1", "k2"]
    file.write_text(file.read_text().replace("id: k2", "id: outdoors"))
    assert [one.id for one in add_kept(Location.of(file), [PROBED])] == ["outdoors"]
    _, probed = read_kept(Location.of(file))
    assert probed.classes == PROBED.classes
    assert probed.detector.weights == pytest.approx(np.arange(768) / 7)


def test_slices_that_are_added_or_renamed_at_once_are_all_in_the_file(file):
    place = Location.of(file)
    add_kept(place, [DARK])
    sizes = [DARK.model_copy(update={"detector": Measure(measure="size", over=at)}) for at in range(8)]
    with ThreadPoolExecutor(9) as threads:
        added = threads.map(lambda kept: add_kept(place, [kept])[0], sizes)
        threads.submit(rename_kept, place, "k1", "gloomy").result()
    first, *others = read_kept(place)
    assert first.name == "gloomy"
    assert {kept.id: kept.detector for kept in others} == {kept.id: kept.detector for kept in added}
    assert len(others) == 8


@given(st.text(min_size=1, max_size=40).filter(lambda text: text.strip() == text))
def test_any_name_and_value_come_back_as_they_were(tmp_path_factory, text):
    file = Location.of(tmp_path_factory.mktemp("kept") / "slices.yaml")
    kept = KeptSlice(id="k1", name=text, detector=Column(column="site", equals=text))
    add_kept(file, [kept])
    assert read_kept(file) == (kept,)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_users_comments_and_layout_stay(file, ending):
    lines = ["format: 1", "slices:", "  # From March.", "  - id: small", "    name: thumbnails  # Ask the lab."]
    written = "\ufeff" + ending.join([*lines, "    detector: {kind: measure, measure: size, under: 64}"])
    file.write_bytes(written.encode())
    add_kept(Location.of(file), [DARK])
    assert file.read_bytes().startswith(written.encode())
    assert [one.id for one in read_kept(Location.of(file))] == ["small", "k1"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format: 1", "format: 2", "Upgrade Ladder"),
        ("format: 1", "", "not a file of kept slices"),
        ("id: k2", "id: k1", "two slices with the id k1"),
        ("name: dark", "nmae: dark", "slice 1, name"),
        ("brightness", "gloom", "one of the measures"),
        ("weights: ", "weights: A", "weights are damaged"),
        ("slices:", "slices: [", "not valid YAML"),
    ],
)
def test_a_broken_file_is_refused_and_left_as_it_is(file, old, new, message):
    add_kept(Location.of(file), [DARK, PROBED])
    file.write_text(broken := file.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        add_kept(Location.of(file), [DARK])
    assert file.read_text() == broken
