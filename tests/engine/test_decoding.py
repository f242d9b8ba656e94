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
from ladder_ray.engine.decoding import Decode, Fetch, decoded_on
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
    block, root = {"path": np.array(sorted(file.name for file in folder.iterdir()))}, Location.of(folder)
    return Decode(root, VIEWS)(block), Fetch(root)(block)


def test_only_plain_jpegs_go_to_the_device_and_the_same_files_are_refused(blocks):
    decoded, fetched = blocks
    assert fetched["plain"].tolist() == [True, True, False, False, False, False]
    assert fetched["problem"].tolist() == decoded["problem"].tolist()
    assert "truncated" in fetched["problem"][-1]
    is_angle = np.array(COLUMNS) == "tilt"
    np.testing.assert_allclose(fetched["properties"][:, ~is_angle], decoded["properties"][:, ~is_angle], rtol=0.1)
    np.testing.assert_allclose(fetched["properties"][:, is_angle], decoded["properties"][:, is_angle], atol=3)


def test_the_device_gives_nearly_the_same_pixels(blocks):
    decoded, fetched = blocks
    for at, pixels in enumerate(decoded_on(best_device(), fetched, VIEWS, 4)):
        difference = np.abs(pixels.cpu().numpy().astype(int) - decoded[f"pixels{at}"]).mean(axis=(1, 2, 3))
        assert difference[:2].max() < 1.5
        assert not difference[2:].any()


@pytest.mark.slow
def test_the_gpu_benchmark_needs_only_torch_torchvision_and_timm(pytestconfig):
    absent = ["faiss", "joblib", "pandas", "pyarrow", "pydantic", "ray", "scipy", "sklearn", "transformers"]
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import gpu; gpu.main()"
    arguments = ["--model", "test_resnet", "--waves", "4", "--batch", "2", "--workers", "1"]
    folder = pytestconfig.rootpath / "benchmarks"
    done = subprocess.run([sys.executable, "-c", program, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.stdout.count("% |") == 4, done.stderr
