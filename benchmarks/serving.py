"""`ladder serve` under load, against the bare network on the same cores. Run it with nothing else running.

    python benchmarks/serving.py BUNDLE IMAGES

Each client sends one image, waits for the answer, and sends the next. The clients share the machine with the server.
"""

import argparse
import asyncio
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle
from threading import Barrier

import aiohttp
import numpy as np
import psutil
import torch

from ladder_ray.core.location import Location
from ladder_ray.core.settings import ServeSettings
from ladder_ray.data.folders import Contents
from ladder_ray.data.images import decode
from ladder_ray.engine.cluster import WORKER_ENVIRONMENT
from ladder_ray.engine.embedded import environment
from ladder_ray.lifecycle.predictor import Predictor
from ladder_ray.run.bundle import read_bundle

CORES = len(os.sched_getaffinity(0))
REPLICA = "ServeReplica:ladder:Model"


def _bare(bundle: str, files: list[bytes], threads: int, together: Barrier, seconds: float = 15) -> float:
    torch.set_num_threads(threads)
    backbone = read_bundle(Location.of(bundle)).backbone
    network, crop = backbone.build(), backbone.preprocessing.cropper()
    batch = np.stack([crop(decode(file)) for file in files])
    network.embed_images(batch)
    together.wait(300)
    start, done = time.monotonic(), 0
    while time.monotonic() - start < seconds:
        done += len(network.embed_images(batch))
    return done / (time.monotonic() - start)


def bare(bundle: str, files: list[bytes]) -> float:
    """Images a second through the network alone: decoded beforehand, in full batches, with the workers' allocator.

    It is the better of one process on all the cores and one process for each core.
    """
    spawn, batch, rates = multiprocessing.get_context("spawn"), files[: ServeSettings().batch_size], []
    for count in {1, CORES}:
        with environment(WORKER_ENVIRONMENT), spawn.Manager() as manager, spawn.Pool(count) as pool:
            rates.append(sum(pool.starmap(_bare, [(bundle, batch, CORES // count, manager.Barrier(count))] * count)))
    return max(rates)


async def load(url: str, files: list[bytes], clients: int, seconds: float) -> tuple[float, list[float], Counter[int]]:
    """Images a second, each request's time, and the statuses."""
    times, statuses, queue, start = [], Counter[int](), cycle(files), time.monotonic()

    async def client(session: aiohttp.ClientSession) -> None:
        while (sent := time.monotonic()) - start < seconds:
            async with session.post(f"{url}/predict", data=next(queue)) as response:
                await response.read()
            times.append(time.monotonic() - sent)
            statuses[response.status] += 1

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return statuses[200] / (time.monotonic() - start), times, statuses


def processes(server: psutil.Process, title: str = "") -> list[psutil.Process]:
    found = []
    for one in (server, *server.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            found += [one] * (title in " ".join(one.cmdline()))
    return found


async def memory(server: psutil.Process, seconds: float) -> list[float]:
    """The resident megabytes of all the server's processes, at seven times."""
    samples = []
    for pause in (0, *[seconds / 6] * 6):
        await asyncio.sleep(pause)
        samples.append(sum(one.memory_info().rss for one in processes(server)) / 1e6)
    return samples


def processor_seconds(server: psutil.Process) -> Counter[str]:
    found = Counter({"the clients": time.process_time()})
    for one in processes(server):
        part = "the gateway" if one == server else "the replicas" if REPLICA in " ".join(one.cmdline()) else "Ray"
        found[part] += sum(one.cpu_times()[:2])
    return found


def decoding_seconds(bundle: str, files: list[bytes]) -> float:
    """For one image, to the pixels that the bare network starts from."""
    predictor = Predictor(read_bundle(Location.of(bundle)))
    start = time.thread_time()
    for file in files:
        predictor.prepare(file)
    return (time.thread_time() - start) / len(files)


async def recovery(server: psutil.Process) -> float:
    """Kill a replica, and wait until as many as before are at work."""
    await asyncio.sleep(3)
    before = processes(server, REPLICA)
    before[0].kill()
    start = time.monotonic()
    await asyncio.to_thread(before[0].wait)
    while sum(".handle_request" in " ".join(one.cmdline()) for one in processes(server, REPLICA)) < len(before):
        await asyncio.sleep(0.5)
    return time.monotonic() - start


async def measure(server: psutil.Process, url: str, files: list[bytes], clients: int, seconds: float) -> float:
    await load(url, files, clients, 20)  # for the replicas to scale and warm up
    before = processor_seconds(server)
    (rate, times, statuses), sizes = await asyncio.gather(load(url, files, clients, seconds), memory(server, seconds))
    spent = processor_seconds(server) - before
    print("CPU for each image, ms:", ", ".join(f"{part} {1000 * own / len(times):.2f}" for part, own in spent.items()))
    p50, p99 = np.percentile(times, [50, 99]) * 1000
    print(f"Served: {rate:.1f} images/s by {len(processes(server, REPLICA))} replicas, statuses {dict(statuses)}")
    print(f"Latency: p50 {p50:.0f} ms, p99 {p99:.0f} ms")
    print("Memory, MB:", *(f"{size:.0f}" for size in sizes))
    (_, times, statuses), taken = await asyncio.gather(load(url, files, clients, 45), recovery(server))
    print(f"A replica killed: replaced in {taken:.0f} s, slowest answer {max(times):.1f} s, statuses {dict(statuses)}")
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("images", type=Location.of)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    files = [(arguments.images / name).read() for name in Contents.of(arguments.images).images().files[:500]]
    rates = [bare(arguments.bundle, files)]
    command = [sys.executable, "-m", "ladder_ray", "serve", arguments.bundle, "--port", "0"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.findall(r"http://[\d.:]+", server.stdout.readline())[0]
            served = asyncio.run(measure(server, url, files, arguments.clients, arguments.seconds))
        finally:
            server.terminate()
    rates.append(bare(arguments.bundle, files))
    print(f"Bare network: {rates[0]:.1f} images/s before and {rates[1]:.1f} after")
    network, decoding = CORES / np.mean(rates), decoding_seconds(arguments.bundle, files)
    print(f"CPU for each image, ms: the bare network {1000 * network:.2f}, decoding {1000 * decoding:.2f}")
    print(f"Served, as a share of their mean: {served / np.mean(rates):.0%}")


if __name__ == "__main__":
    main()
