import numpy as np

from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.run.stages import Stage
from ladder_ray.run.texts import CachedTexts


def test_a_stage_is_found_again_by_its_inputs_alone(tmp_path):
    stages, heads = Location.of(tmp_path), Heads.single(np.eye(2) / 3, np.ones(2))
    Stage(stages, "fit", Heads, np.arange(3), "a").commit(heads)
    np.testing.assert_array_equal(Stage(stages, "fit", Heads, np.arange(3), "a").load().weight, heads.weight)
    assert Stage(stages, "fit", Heads, np.arange(1, 4), "a").load() is None


def test_a_damaged_stage_is_computed_again(tmp_path):
    stage = Stage(Location.of(tmp_path), "count", int)
    stage.commit(1111)
    manifest = next(tmp_path.glob("*/manifest"))
    manifest.write_bytes(manifest.read_bytes()[:-1])
    assert stage.load_or(lambda: 7) == 7
    assert stage.load() == 7


def test_a_text_is_embedded_once_and_is_not_stored(tmp_path):
    asked = []

    class Lengths:
        def embed_texts(self, texts):
            asked.extend(texts)
            return np.array([[len(text)] for text in texts], np.float32)

    CachedTexts(Location.of(tmp_path), Lengths, Progress()).embed_texts(["private", "b"])
    again = CachedTexts(Location.of(tmp_path), Lengths, Progress()).embed_texts(["cc", "private"])
    assert again.tolist() == [[2], [7]]
    assert asked == ["private", "b", "cc"]
    assert not any(b"private" in file.read_bytes() for file in tmp_path.iterdir())
