"""Decoding for a GPU, with the CPU as the device unless there is one."""

import subprocess
import sys

import numpy as np
import pytest
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

from ladder_ray.core.location import Location
from ladder_ray.core.properties import COLUMNS
from ladder_ray.engine.decoding import Decode, Fetch
from ladder_ray.engine.gpu_decoding import GpuDecode
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.running import best_device

COLOUR = ((0.5,) * 3, (0.5,) * 3)
VIEWS = (
    Preprocessing((3, 64, 64), "bicubic", *COLOUR, crop_pct=0.9),
    Preprocessing((3, 64, 64), "bicubic", *COLOUR, crop_mode="border"),
    Preprocessing((3, 64, 64), "box", *COLOUR, resize=(64, 64)),
    Preprocessing((1, 48, 56), "bilinear", (0.5,), (0.5,), resize=(64,)),
    Preprocessing((3, 224, 224), "bilinear", *COLOUR, processor=transformers.ViTImageProcessor().to_json_string()),
    Preprocessing((3, 224, 224), "bilinear", *COLOUR, processor=transformers.ViTImageProcessorPil().to_json_string()),
)


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    folder, photo, turned = (
        tmp_path_factory.mktemp("files"),
        Image.fromarray(load_sample_image("china.jpg")),
        Image.Exif(),
    )
    turned[274] = 6
    photo.save(folder / "a.jpg")
    photo.convert("L").save(folder / "b.jpg", progressive=True)
    photo.save(folder / "c.jpg", exif=turned)
    photo.convert("CMYK").save(folder / "d.jpg")
    photo.save(folder / "e.png")
    (folder / "f.jpg").write_bytes((folder / "a.jpg").read_bytes()[:9000])
    photo.resize((50, 20)).save(folder / "g.jpg")
    photo.resize((300, 257)).save(folder / "h.jpg")
    (folder / "i.jpg").write_bytes(
        (folder / "a.jpg").read_bytes().replace(b"\xff\xc4\x00\x1f\x00", b"\xff\xc4\x00\x1f\x0f")
    )
    block, root = {"path": np.array(sorted(file.name for file in folder.iterdir()))}, Location.of(folder)
    return Decode(root, VIEWS)(block), GpuDecode(best_device(), VIEWS, 7)(Fetch(root)(block))


def test_only_plain_jpegs_go_to_the_device_and_the_same_files_are_refused(blocks):
    decoded, on_device = blocks
    assert np.flatnonzero(on_device["plain"]).tolist() == [0, 1, 6, 7, 8]
    assert on_device["problem"].tolist() == decoded["problem"].tolist()
    assert np.flatnonzero(on_device["problem"]).tolist() == [5, 8]
    np.testing.assert_array_equal(on_device["header"], decoded["header"])


def test_the_device_gives_nearly_the_same_pixels_and_measures(blocks):
    decoded, on_device = blocks
    for name in (f"pixels{at}" for at in range(len(VIEWS))):
        difference = np.abs(on_device[name].cpu().numpy().astype(int) - decoded[name]).mean(axis=(1, 2, 3))
        assert difference[:2].max() < 1.5
        assert difference[2:].max() < 2.5  # the smaller photos
        assert not difference[~on_device["plain"]].any()
    is_angle = np.array(COLUMNS) == "tilt"
    found, expected = on_device["properties"], decoded["properties"]
    np.testing.assert_allclose(found[:, ~is_angle], expected[:, ~is_angle], rtol=0.05, atol=0.01)
    np.testing.assert_allclose(found[:, is_angle], expected[:, is_angle], atol=0.5)


@pytest.mark.slow
def test_the_gpu_benchmark_needs_only_torch_torchvision_and_timm(pytestconfig):
    absent = ["faiss", "joblib", "pandas", "pyarrow", "pydantic", "ray", "scipy", "sklearn", "transformers"]
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import gpu; gpu.main()"
    arguments = ["--model", "test_resnet", "--waves", "4", "--batch", "2", "--workers", "1"]
    folder = pytestconfig.rootpath / "benchmarks"
    done = subprocess.run([sys.executable, "-c", program, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.stdout.count("% |") == 4, done.stderr
