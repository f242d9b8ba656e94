"""Extraction on CPUs at its steady state, beside the bare model and two usual ways of running one.

    python benchmarks/extraction.py [--model timm/resnet50.a1_in1k] [--images N] [--rounds 3]

The bare model gets ready tensors, the allocator settings of Ladder's workers, and the fastest eager setting of those
tried. Each round runs every contender in turn, since a shared machine's speed wanders.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import product
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier
from pathlib import Path

import numpy as np
import plain
import timm
import torch
from photos import write_photos
from PIL import Image
from sklearn.datasets import load_sample_image
from torch.fx.experimental.optimization import fuse

from ladder_ray.core.location import Location
from ladder_ray.data.strings import Strings
from ladder_ray.engine.blocks import ExtractionOptions, Job
from ladder_ray.engine.cluster import WORKER_ENVIRONMENT, Cluster
from ladder_ray.engine.embedded import environment
from ladder_ray.engine.extract import Images, extract
from ladder_ray.models.classifier import load_classifier

CORES = len(os.sched_getaffinity(0))
Setting = tuple[str, int]  # a layout and a batch size


def steady(counts: Iterable[int], skipped: int) -> float:
    """Images a second: the slope of their running total, after the first few arrivals."""
    arrivals = np.array([(time.monotonic(), count) for count in counts])
    return np.polyfit(arrivals[skipped:, 0] - arrivals[0, 0], arrivals[:, 1].cumsum()[skipped:], 1)[0]


def model_and_transform(name: str) -> tuple[torch.nn.Module, object]:
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))


@torch.inference_mode()
def _bare(name: str, threads: int, settings: list[Setting], seconds: float, together: Barrier, rates: Queue) -> None:
    torch.set_num_threads(threads)
    original, _ = model_and_transform(name)
    for layout, batch in settings:
        memory = torch.contiguous_format if layout == "default" else torch.channels_last
        inputs = torch.randn(batch, *original.pretrained_cfg["input_size"]).contiguous(memory_format=memory)
        model = (fuse(original) if layout == "folded" else original).to(memory_format=memory)
        model(inputs)
        together.wait(300)
        start, done = time.monotonic(), 0
        while time.monotonic() - start < seconds:
            done += len(model(inputs))
        rates.put(((layout, batch), done / (time.monotonic() - start)))


def bare(name: str, processes: int, settings: list[Setting], seconds: float) -> Counter[Setting]:
    """Each setting's rate, summed over the processes."""
    spawn, found = multiprocessing.get_context("spawn"), Counter()
    arguments = (name, CORES // processes, settings, seconds, spawn.Barrier(processes), rates := spawn.Queue())
    workers = [spawn.Process(target=_bare, args=arguments) for _ in range(processes)]
    with environment(WORKER_ENVIRONMENT):
        for worker in workers:
            worker.start()
    for setting, rate in (rates.get(timeout=300) for _ in settings * processes):
        found[setting] += rate
    for worker in workers:
        worker.join()
    return found


def data_loader(files: plain.Files, model: torch.nn.Module, workers: int) -> float:
    done = plain.loop(files, model, workers)
    return plain.BATCH * (len(done) - 1) / (done[-1] - done[0])


def ray_recipe(cluster: Cluster, name: str, paths: list[Path], transform: object) -> float:
    """As Ray's guide to batch inference has it: read, preprocess, and a pool of actors that hold the model."""

    class Classifier:
        def __init__(self) -> None:
            self.model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()

        def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            with torch.inference_mode():
                return {"label": self.model(torch.as_tensor(batch["image"])).argmax(1).numpy()}

    with cluster.working():
        import ray.data

        images = ray.data.read_images(list(map(str, paths)), mode="RGB", override_num_blocks=len(paths) // plain.BATCH)
        inputs = images.map(lambda row: {"image": transform(Image.fromarray(row["image"])).numpy()})
        pool = ray.data.ActorPoolStrategy(size=CORES)
        labels = inputs.map_batches(Classifier, compute=pool, num_cpus=1, batch_size=plain.BATCH)
        return steady(
            (len(one["label"]) for one in labels.iter_batches(batch_size=None, prefetch_batches=0)), 2 * CORES
        )


def ladder(cluster: Cluster, name: str, folder: Path, names: list[str], compile_over: float) -> float:
    backbone, paths, count = load_classifier(name).network, Strings.of(names), len(names)
    images = Images(Location.of(folder), paths, paths, np.array_split(np.arange(count), -(-CORES // 2)))
    with tempfile.TemporaryDirectory() as shards:
        job = Job(backbone, backbone.preprocessing, Location.of(shards))
        blocks = extract(cluster, [job], images, [np.ones(count, bool)], ExtractionOptions(plain.BATCH, compile_over))
        return steady((block.images for block in blocks), 3 * CORES)  # an actor compiles in its second block


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="timm/resnet50.a1_in1k")
    parser.add_argument("--images", type=int, default=768 * CORES)
    parser.add_argument("--rounds", type=int, default=3)
    name, count, rounds = vars(parser.parse_args()).values()
    with tempfile.TemporaryDirectory() as scratch, Cluster(Location.of(scratch) / "ray.log") as cluster:
        folder, (model, transform) = Path(scratch, "photos"), model_and_transform(name)
        folder.mkdir()
        names = write_photos(Image.fromarray(load_sample_image("china.jpg")), folder, count)
        paths = [folder / one for one in names]
        settings = [("default", 16), ("channels last", 16), ("folded", 16), ("folded", 32)]
        tried = {(n, one): rate for n in {1, CORES} for one, rate in bare(name, n, settings, 3).items()}
        processes, setting = fastest = max(tried, key=tried.get)
        workers = plain.best_workers(plain.Files(paths[: 5 * plain.BATCH], transform), model)
        print(f"Mean file: {np.mean([path.stat().st_size for path in paths]) / 1000:.0f} kB.", end=" ")
        print(f"The bare model's processes, layout and batch: {fastest}. DataLoader workers: {workers}.", flush=True)
        contenders = {
            "Ladder, compiled": partial(ladder, cluster, name, folder, names, 0),
            "The bare model": lambda: bare(name, processes, [setting], 20)[setting],
            "Ladder": partial(ladder, cluster, name, folder, names, np.inf),
            "A DataLoader loop": partial(data_loader, plain.Files(paths[: count // 4], transform), model, workers),
            "Ray Data's recipe": partial(ray_recipe, cluster, name, paths[: count // 2], transform),
        }
        rates = {title: np.zeros(rounds) for title in contenders}
        for at, (title, run) in product(range(rounds), contenders.items()):
            rates[title][at] = run()
            print(f"Round {at + 1}: {title}, {rates[title][at]:.1f}", file=sys.stderr, flush=True)
    print("| Contender | Images a second | Ladder's rate over it | Median |\n|---|---|---|---|")
    for title, own in rates.items():
        ratios = rates["Ladder"] / own
        each = (", ".join(f"{one:.{digits}f}" for one in values) for values, digits in ((own, 1), (ratios, 2)))
        print(f"| {title} | {' | '.join(each)} | {np.median(ratios):.2f} |")


if __name__ == "__main__":
    main()
