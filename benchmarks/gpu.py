"""Extraction on one GPU, beside the model alone and decoding alone.

It needs only torch, torchvision and timm. The rows that decode on the GPU need torchcodec too.

    PYTHONPATH=. python benchmarks/gpu.py [--model resnet50] [--waves 8] [--photo FILE] [--ray]

It times Ladder's own decoder and network. DataLoader workers stand in for Ray's tasks, and no shard is written. With
`--ray`, which needs Ladder's other packages, the whole of extraction is timed too. Ray decodes while the actor starts,
so with few waves that rate is too high wherever decoding is the slower part. The weights are random, so nothing is
downloaded. Without a GPU it runs on the CPU, which only shows that it works.
"""

import argparse
import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import timm
import torch
from photos import write_photos
from PIL import Image
from torch.utils.data import DataLoader

from ladder_ray.engine.decoding import GPU_THREADS, Block, Decode, Fetch
from ladder_ray.engine.gpu_decoding import GpuDecode
from ladder_ray.models.architecture import Architecture
from ladder_ray.models.network import Network
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.models.running import best_device


@dataclass(frozen=True)
class Folder:
    """As much of a `Location` as decoding asks for, without pyarrow."""

    path: Path

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.path / name)

    def read(self) -> bytes:
        return self.path.read_bytes()


def rate(work: Callable[[Block], object], blocks: Iterable[Block], skipped: int) -> float:
    """Images a second, after the first blocks, which workers begin together. Threads take turns, as an actor's do."""
    pending, done = deque(), []

    def timed(block: Block) -> None:
        work(block)
        done.append((time.monotonic(), len(block["path"])))

    with ThreadPoolExecutor(GPU_THREADS) as threads:
        for block in blocks:
            pending.append(threads.submit(timed, block))
            if len(pending) > GPU_THREADS:
                pending.popleft().result()
    return sum(count for _, count in done[skipped:]) / (done[-1][0] - done[skipped - 1][0])


def rates(network: Network, blocks: DataLoader, batch: int, skipped: int) -> tuple[float, float, float]:
    """Of the model alone, of decoding alone, and of both."""
    lock, on_device = threading.Lock(), GpuDecode(network.device, [network.preprocessing], batch)

    def pixels(block: Block) -> object:
        return on_device(block)["pixels0"] if "file" in block else block["pixels0"].numpy()

    def embed(some: object) -> None:
        with lock:
            network.embed_images(some, batch)

    paths = blocks.dataset[0]
    noise = torch.from_numpy(network.preprocessing.noise(len(paths))).to(network.device)
    alone = rate(lambda _: embed(noise), [{"path": paths}] * 4 * skipped, skipped)
    return alone, rate(pixels, blocks, skipped), rate(lambda block: embed(pixels(block)), blocks, skipped)


def _first_stage(stage: Callable[[Block], Block], paths: np.ndarray) -> Block:
    """Pixels cross in shared memory, as they do through Ray's object store."""
    block = stage({"path": paths})
    return {name: torch.from_numpy(values) if values.dtype == np.uint8 else values for name, values in block.items()}


def under_ray(model: str, preprocessing: Preprocessing, folder: Path, paths: np.ndarray, batch: int) -> None:
    from ladder_ray.core.location import Location
    from ladder_ray.data.strings import Strings
    from ladder_ray.engine.blocks import ExtractionOptions, Job
    from ladder_ray.engine.cluster import Cluster
    from ladder_ray.engine.extract import Images, extract
    from ladder_ray.models.backbone import timm_backbone

    backbone, root, rows = (
        timm_backbone(timm.create_model(model), preprocessing),
        Location.of(folder),
        np.arange(len(paths)),
    )
    images = Images(root, Strings.of(paths), Strings.of(map(str, rows)), [rows])
    print("\n| Precision | Decoding | Under Ray |\n|---|---|---|")
    with Cluster(root / "ray.log") as cluster:
        for half, on_device in product((False, True), repeat=2):
            job = Job(backbone, preprocessing, root / f"shards-{half}-{on_device}", half)
            blocks = extract(cluster, [job], images, [rows >= 0], ExtractionOptions(batch, gpu_decoding=on_device))
            done = np.array([(time.monotonic(), block.images) for block in blocks])
            times, counts = done[len(done) // 3 :].T
            steady = counts[1:].sum() / (times[-1] - times[0])
            print(f"| {'half' if half else 'fp32'} | {'GPU' if on_device else 'CPUs'} | {steady:.0f} |", flush=True)


def cloud(side: int = 640) -> Image.Image:
    """Noise at every scale, which compresses about as a photo does."""
    rng = np.random.default_rng(0)
    layers = (Image.fromarray(rng.integers(0, 256, (2**n, 2**n, 3), np.uint8)) for n in range(2, 10))
    return Image.fromarray(np.mean([np.asarray(one.resize((side, side))) for one in layers], axis=0).astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--photo", type=Path)
    parser.add_argument("--ray", action="store_true")
    for name, default in (("waves", 8), ("batch", 128), ("workers", len(os.sched_getaffinity(0)) - 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments, device = parser.parse_args(), best_device()
    module, skipped = timm.create_model(arguments.model), max(1, arguments.workers)
    count = arguments.waves * skipped * 3 * arguments.batch  # in a wave, each worker makes a block of three batches
    config = timm.data.resolve_model_data_config(module)
    preprocessing = Preprocessing(*(config[key] for key in ("input_size", "interpolation", "mean", "std", "crop_pct")))
    print(
        f"{torch.cuda.get_device_name() if device.type == 'cuda' else 'No GPU'}, {arguments.workers} decoding workers"
    )
    print("| Precision | Decoding | Model only | Decoding only | Together | Share of the slower |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        photo = Image.open(arguments.photo) if arguments.photo else cloud()
        names = np.array(write_photos(photo, Path(scratch), min(count, 1000)), object)
        paths = np.array_split(np.resize(names, count), arguments.waves * skipped)
        for half, on_device in product((False, True), (False, True) if find_spec("torchcodec") else (False,)):
            network = Network(
                timm.create_model(arguments.model), Architecture("timm", arguments.model, {}), preprocessing, device
            )
            if half:
                network.lower_precision()
            stage = Fetch(Folder(Path(scratch))) if on_device else Decode(Folder(Path(scratch)), (preprocessing,))
            blocks = DataLoader(paths, None, num_workers=arguments.workers, collate_fn=partial(_first_stage, stage))
            model_only, decoding_only, together = rates(network, blocks, arguments.batch, skipped)
            print(
                f"| {'half' if half else 'fp32'} | {'GPU' if on_device else 'CPUs'} | {model_only:.0f} "
                f"| {decoding_only:.0f} | {together:.0f} | {together / min(model_only, decoding_only):.0%} |",
                flush=True,
            )
        if arguments.ray:
            under_ray(arguments.model, preprocessing, Path(scratch), np.concatenate(paths * 2), arguments.batch)


if __name__ == "__main__":
    main()
