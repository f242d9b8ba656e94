import gc
import io
import math
import os
import threading
import warnings
import weakref
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from ladder_ray.auditing.repair.head import fit_from_shards as heads_from_shards
from ladder_ray.core.errors import LadderError
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.protocols import SingleProcess
from ladder_ray.core.settings import LoraSettings, RaySettings
from ladder_ray.core.share import WHOLE
from ladder_ray.data.images import read_image
from ladder_ray.discover.projection import fit_projection
from ladder_ray.engine.blocks import ExtractionOptions, Job
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.extract import Images, extract, seconds_in_driver
from ladder_ray.engine.network_jobs import Fisher, ImageFiles, Lora
from ladder_ray.engine.projection import fit_from_shards as projection_from_shards
from ladder_ray.engine.train import await_workers, fit, fit_network
from ladder_ray.models.classifier import load_classifier
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.repairs.backbone.fisher import Layer, adaptable_layers
from ladder_ray.repairs.backbone.lora import Targets
from ladder_ray.repairs.select import repair
from ladder_ray.repairs.training_set import AttributeScores, Speciality, TrainingSet
from ladder_ray.run.checkpoints import CheckpointFile
from ladder_ray.run.shards import Places, Shards, write_shard


def extracted(cluster, jobs, case, names, wanted=None, parts=None, in_driver_under=0):
    paths = np.array([f"images/{name}.png" for name in names], object)
    images = Images(Location.of(case), paths, paths, parts or [np.arange(len(paths))])
    options = ExtractionOptions(8, in_driver_under=in_driver_under)
    list(extract(cluster, jobs, images, wanted or [np.ones(len(paths), bool)], options))
    return [Shards.found(job.folder, paths) for job in jobs]


@pytest.mark.parametrize("in_driver_under", [0, math.inf], ids=["actors", "driver"])
def test_each_model_gets_its_own_features_of_the_images_that_it_wants(cluster, case, tmp_path, in_driver_under):
    first, names = load_classifier(str(case / "model")).backbone, [*(f"{at:04}" for at in range(40)), "broken"]
    backbones = (first, replace(first, preprocessing=replace(first.preprocessing, input_size=(3, 48, 48))))
    jobs = [Job(one, one.preprocessing, Location.of(tmp_path / str(at))) for at, one in enumerate(backbones)]
    parts, wanted = np.array_split(np.random.default_rng(0).permutation(41), 2), [np.arange(41) > 2, np.arange(41) > 35]
    found = extracted(cluster, jobs, case, names, wanted, parts, in_driver_under)
    for job, mask, shards in zip(jobs, wanted, found, strict=True):
        rows = np.flatnonzero(mask[:40])
        pixels = [job.preprocessing.cropper()(read_image(Location.of(case) / path)) for path in shards.images[rows]]
        np.testing.assert_allclose(
            shards.read("vector", rows), job.source.build().embed_images(np.stack(pixels)), atol=1e-4
        )
        assert (list(shards.unreadable), shards.missing.tolist()) == ([40], (~mask).tolist())


@pytest.mark.parametrize(("seconds", "in_driver"), [(60, 40), (1e-9, 16)])
def test_the_driver_hands_a_long_pass_to_actors_after_two_blocks(cluster, case, tmp_path, seconds, in_driver):
    @dataclass
    class ProcessId:
        def build(self):
            return self

        def embed_images(self, pixels, _):
            return np.full((len(pixels), 1), os.getpid())

    job = Job(ProcessId(), load_classifier(str(case / "model")).backbone.preprocessing, Location.of(tmp_path))
    (shards,) = extracted(cluster, [job], case, [f"{at:04}" for at in range(40)], in_driver_under=seconds)
    assert (shards.read("vector", np.arange(40))[:, 0] == os.getpid()).tolist() == [at < in_driver for at in range(40)]


def test_the_driver_uses_a_model_that_it_has_loaded_and_actors_build_their_own(cluster, case, tmp_path):
    def giving(value, **more):
        return SimpleNamespace(embed_images=lambda pixels, _: np.full((len(pixels), 1), value), **more)

    source, loaded = SimpleNamespace(build=lambda: giving(0)), giving(1, unsendable=threading.Lock())
    preprocessing = load_classifier(str(case / "model")).backbone.preprocessing
    job = Job(source, preprocessing, Location.of(tmp_path), loaded=lambda: loaded)
    (shards,) = extracted(cluster, [job], case, [f"{at:04}" for at in range(40)], in_driver_under=1e-9)
    assert shards.read("vector", np.arange(40))[:, 0].tolist() == [1] * 16 + [0] * 24


def test_a_network_that_holds_itself_is_freed_after_a_pass_in_the_driver(cluster, case, tmp_path):
    class Network:
        def __init__(self):
            self.hook = self.embed_images
            alive.add(self)

        def embed_images(self, pixels, _):
            return np.full((len(pixels), 1), len(alive))

    alive, preprocessing = weakref.WeakSet(), load_classifier(str(case / "model")).backbone.preprocessing
    job = Job(SimpleNamespace(build=Network), preprocessing, Location.of(tmp_path))
    (shards,) = extracted(cluster, [job], case, ["0000"], in_driver_under=math.inf)
    assert (shards.read("vector", np.arange(1)).item(), len(alive), gc.get_freeze_count()) == (1, 0, 0)


def test_a_store_that_fails_the_driver_is_left_to_the_actors(cluster, case, tmp_path):
    driver = os.getpid()

    @dataclass
    class Flaky:
        def build(self):
            return self

        def embed_images(self, pixels, _):
            if os.getpid() == driver:
                raise OSError("AWS Error SLOW_DOWN")
            return np.ones((len(pixels), 1))

    job = Job(Flaky(), load_classifier(str(case / "model")).backbone.preprocessing, Location.of(tmp_path))
    with pytest.raises(LadderError, match="Extraction failed: OSError: AWS Error SLOW_DOWN"):
        extracted(cluster, [job], case, ["0000"], in_driver_under=math.inf)
    assert extracted(cluster, [job], case, ["0000"], in_driver_under=60)[0].readable.all()


def test_in_the_driver_a_decoders_warning_costs_no_image_and_a_models_prints_go_to_the_log(
    case, tmp_path, monkeypatch, capfd
):
    @dataclass
    class Chatty:
        def build(self):
            return self

        def embed_images(self, pixels, _):
            print("in forward")
            return np.ones((len(pixels), 1))

    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", math.prod(Image.open(case / "images/0000.png").size) - 1)
    job = Job(Chatty(), load_classifier(str(case / "model")).backbone.preprocessing, Location.of(tmp_path / "shards"))
    with Cluster(Location.of(tmp_path / "log"), 0) as own, warnings.catch_warnings(action="error"):
        assert extracted(own, [job], case, ["0000", "0001"], in_driver_under=math.inf)[0].readable.all()
    assert ("in forward" in (tmp_path / "log").read_text(), capfd.readouterr().out) == (True, "")


@pytest.mark.parametrize(
    ("is_local", "allowed", "usable", "setting", "in_driver"),
    [
        (True, 0, 0, "auto", True),
        (True, 1, 1, "auto", True),
        (True, 0, 1, "auto", True),
        (False, 0, 0, "auto", False),
        (False, 0, 0, "driver", True),
        (True, 0, 0, "actors", False),
    ],
)
def test_by_default_only_a_local_driver_extracts(monkeypatch, is_local, allowed, usable, setting, in_driver):
    monkeypatch.setattr("ladder_ray.engine.extract.usable_gpus", lambda: usable)
    cluster = SimpleNamespace(is_local=is_local, gpus=allowed)
    assert bool(seconds_in_driver(cluster, RaySettings(extract_on=setting))) == in_driver


@pytest.mark.parametrize(
    ("fault", "name", "message"),
    [
        (partial(divmod, 1, 0), "0000", r"Extraction failed: ZeroDivisionError.* Ray's log is"),
        (partial(os._exit, 1), "0000", "workers died 3 times with nothing done"),
        (None, "absent", r"^The image .*absent.png cannot be opened on .*: it is not there.$"),
    ],
    ids=["error", "crash", "absent"],
)
def test_a_failure_in_an_actor_gives_one_message_and_no_shard(cluster, case, tmp_path, fault, name, message):
    @dataclass
    class Broken:
        def build(self):
            return self

        def embed_images(self, *_):
            fault()

    job = Job(Broken(), load_classifier(str(case / "model")).backbone.preprocessing, Location.of(tmp_path))
    with pytest.raises(LadderError, match=message):
        extracted(cluster, [job], case, [name])
    assert not list(tmp_path.iterdir())


def test_a_fit_that_one_worker_never_joins_ends_with_a_message(cluster, tmp_path):
    def job(group):
        return await_workers(timedelta(seconds=1)) if group.rank == 0 else None

    with pytest.raises(LadderError, match=r"^A Ray Train worker did not start"):
        fit(cluster, job, RaySettings(train_workers=2), Location.of(tmp_path))


def test_a_fit_that_fails_in_a_worker_gives_one_message(cluster, tmp_path):
    with pytest.raises(LadderError, match=r"Fitting failed: ZeroDivisionError: division by zero. Ray's log is"):
        fit(Cluster(cluster.log), lambda process_group: 1 / 0, RaySettings(train_workers=1), Location.of(tmp_path))


def stored(folder, vectors, order):
    """In shards of 40 rows, which hold them in this order."""
    names = np.array([f"image {row}" for row in range(len(vectors))], object)
    for rows in np.split(order, range(40, len(order), 40)):
        write_shard(Location.of(folder), names[rows], [""] * len(rows), {"vector": vectors[rows]})
    return Shards.found(Location.of(folder), names).places(np.arange(len(vectors)))


@pytest.mark.parametrize("width", [12, 400], ids=["tall", "wide"])
def test_each_of_two_workers_reads_half_of_the_rows_and_their_fit_is_that_of_one(cluster, tmp_path, width):
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    features = (rng.normal(size=(300, width)) + 2 * np.eye(width)[labels]).astype(np.float32)
    embeddings = (features[:, 3:8] + rng.normal(size=(300, 5))).astype(np.float32)
    attribute = AttributeScores("first", features[:, 0], np.eye(width)[0], adjusted=True)
    original, experts = Heads.single(np.eye(width)[:3], np.zeros(3)), (Speciality("c1", features[:, 5] > 0),)
    training = TrainingSet(features, labels, None, np.arange(300) % 2, original, (attribute,), specialities=experts)
    by_class = stored(tmp_path / "features", features, np.argsort(labels))
    shuffled = stored(tmp_path / "embeddings", embeddings, rng.permutation(300))
    methods = [partial(repair, name, allow_worse=True) for name in ("adjusted", "ensemble", "paper-ensemble")]
    sent = training.holding(WHOLE, features[:0])

    def work(process_group):
        read, counts = Places.of_one_shard, []

        def counted(places, columns):
            counts.append(len(places.places))
            return read(places, columns)

        with mock.patch.object(Places, "of_one_shard", counted):
            projection = projection_from_shards(by_class, shuffled, labels, process_group)
            outcomes = [heads_from_shards(method, sent, by_class, process_group) for method in methods]
        return process_group.all_reduce(np.eye(2)[process_group.rank] * sum(counts)), projection, outcomes

    read, projection, outcomes = fit(Cluster(cluster.log), work, RaySettings(), Location.of(tmp_path))
    assert read.tolist() == [150 * (2 + len(methods))] * 2
    alone = fit_projection(features, embeddings, labels)
    np.testing.assert_allclose(projection.weight, alone.weight, atol=1e-5)
    np.testing.assert_allclose(projection.leverage, alone.leverage, atol=1e-5)
    for method, outcome in zip(methods, outcomes, strict=True):
        assert outcome.method == method.args[0]
        np.testing.assert_allclose(outcome.heads.logits(features), method(training).heads.logits(features), atol=1e-2)


def test_two_workers_give_the_gradients_and_the_fisher_information_of_one(cluster, case, tmp_path):
    backbone, rng = load_classifier(str(case / "model")).backbone, np.random.default_rng(0)
    images = ImageFiles(
        Location.of(case), np.array([f"images/{at:04}.png" for at in range(15)], object), backbone.preprocessing
    )
    names, targets = (
        adaptable_layers(backbone.module(), backbone.preprocessing.input_size),
        Targets(np.arange(15) % 2, np.arange(15) % 4, rng.random(15) / 50),
    )
    fisher = Fisher(backbone, names, images, targets.labels, [np.arange(5), np.arange(5, 6)])
    layers, settings = [Layer(name, None, 1.0) for name in names], LoraSettings(epochs=1, batch_size=15)

    def work(process_group):
        checkpoints = CheckpointFile(Location.of(tmp_path / str(process_group.size)))
        Lora(backbone, layers, images, targets, settings, 0, checkpoints)(process_group)
        return fisher(process_group)

    np.testing.assert_allclose(
        fit_network(cluster, work, RaySettings(), Location.of(tmp_path)), work(SingleProcess()), 1e-3
    )
    # After one step, Adam's first moment is a tenth of the gradient.
    one, two = (CheckpointFile(Location.of(tmp_path / name)).load() for name in "12")
    moments = [name for name in one if name.endswith("/exp_avg")]
    gradient = np.concatenate([one[name].flatten() for name in moments]) * 10
    assert 0 < np.linalg.norm(gradient) < 4  # so not clipped, which would hide a wrong scale
    np.testing.assert_allclose(np.concatenate([two[name].flatten() for name in moments]) * 10, gradient, atol=1e-5)


def test_loaders_read_from_an_object_store_that_their_parent_has_used(s3):
    root, names = Location.of(s3("loaded")), np.array([f"{shade}.png" for shade in range(12)], object)
    for shade, name in enumerate(names):
        Image.new("L", (4, 4), shade).save(content := io.BytesIO(), "PNG")
        (root / name).write(content.getvalue())
    images = ImageFiles(root, names, Preprocessing((1, 4, 4), "nearest", (0,), (1,)))
    assert torch.cat(list(images.pixels(np.arange(12).reshape(6, 2), 2)))[:, 0, 0, 0].tolist() == list(range(12))
