"""Small images and DICOM files, and a network whose confidence tells which pixels it was given."""

import io

import numpy as np
import pydicom
import torch
from helpers import NO_ENCODER
from PIL import Image
from torch import nn

import ladder_ray


def picture(seed, size=(48, 48)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)).resize(size)


def dicom(pixels, **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.CTImageStorage
    scan.set_pixel_data(pixels.astype(np.int16), "MONOCHROME2", 16)
    scan.update(tags)
    scan.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def network(channels=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(16 * channels, 2)).eval()


def confidences(module, pixels):
    """(n, height, width, channels) from 0 to 255 -> (n,)"""
    with torch.no_grad():
        return (
            module(torch.tensor(np.array(pixels, np.float32)).permute(0, 3, 1, 2) / 127.5 - 1)
            .softmax(1)
            .amax(1)
            .numpy()
        )


def audit(data, module, out, channels=3, **settings):
    halves = [0.5] * channels
    fixed = {
        "preprocess.resize": [32, 32],
        "preprocess.mean": halves,
        "preprocess.std": halves,
        "data.check_order": False,
    }
    fixed |= {"ray.extract_on": "driver"}
    return ladder_ray.audit(data, model=module, out=out, settings=NO_ENCODER | fixed | settings, progress=False)
