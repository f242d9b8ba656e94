import io
import os
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from ladder_ray.core.errors import LadderError
from ladder_ray.core.heads import Heads
from ladder_ray.core.location import Location
from ladder_ray.core.protocols import SingleProcess
from ladder_ray.core.settings import LoraSettings, RaySettings
from ladder_ray.data.images import read_image
from ladder_ray.discover.projection import fit_projection
from ladder_ray.engine.blocks import ExtractionOptions, Job
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.extract import Images, extract
from ladder_ray.engine.network_jobs import Fisher, ImageFiles, Lora
from ladder_ray.engine.train import fit, fit_network
from ladder_ray.models.classifier import load_classifier
from ladder_ray.models.preprocessing import Preprocessing
from ladder_ray.repairs.backbone.fisher import Layer, adaptable_layers
from ladder_ray.repairs.backbone.lora import Targets
from ladder_ray.repairs.select import repair
from ladder_ray.repairs.training_set import Attribute, TrainingSet
from ladder_ray.store.checkpoints import CheckpointFile
from ladder_ray.store.shards import Shards


def extracted(cluster, jobs, case, names, wanted=None, parts=None):
    paths = np.array([f"images/{name}.png" for name in names], object)
    images = Images(Location.of(case), paths, paths, parts or [np.arange(len(paths))])
    list(extract(cluster, jobs, images, wanted or [np.ones(len(paths), bool)], ExtractionOptions(8)))
    return [Shards.found(job.folder, paths) for job in jobs]


def test_ray_data_gives_each_model_its_own_features_of_the_images_that_it_wants(cluster, case, tmp_path):
    first, names = load_classifier(str(case / "model")).backbone, [*(f"{at:04}" for at in range(40)), "broken"]
    backbones = (first, replace(first, preprocessing=replace(first.preprocessing, input_size=(3, 48, 48))))
    jobs = [Job(one, one.preprocessing, Location.of(tmp_path / str(at))) for at, one in enumerate(backbones)]
    parts, wanted = np.array_split(np.random.default_rng(0).permutation(41), 2), [np.arange(41) > 2, np.arange(41) > 35]
    for job, mask, shards in zip(jobs, wanted, extracted(cluster, jobs, case, names, wanted, parts), strict=True):
        rows = np.flatnonzero(mask[:40])
        pixels = [job.preprocessing.cropper()(read_image(Location.of(case) / path)) for path in shards.images[rows]]
        np.testing.assert_allclose(
            shards.read("vector", rows), job.source.build().embed_images(np.stack(pixels)), atol=1e-4
        )
        assert (list(shards.unreadable), shards.missing.tolist()) == ([40], (~mask).tolist())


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


def test_a_fit_that_fails_in_a_worker_gives_one_message(cluster, tmp_path):
    with pytest.raises(LadderError, match=r"Fitting failed: ZeroDivisionError: division by zero. Ray's log is"):
        fit(Cluster(cluster.log), lambda process_group: 1 / 0, 0, RaySettings(train_workers=1), Location.of(tmp_path))


def test_ray_train_and_the_driver_fit_the_same(cluster, tmp_path):
    rng = np.random.default_rng(0)
    labels = np.arange(301) % 3
    features = rng.normal(size=(301, 12)) + 2 * np.eye(12)[labels]
    attribute = Attribute("first", features[:, 0], np.eye(12)[0], adjusted=True)
    training = TrainingSet(
        features, labels, None, np.arange(301) % 2, Heads.single(np.eye(12)[:3], np.zeros(3)), (attribute,)
    )
    jobs = [
        partial(fit_projection, features, features[:, 3:8] + rng.normal(size=(301, 5)), labels),
        partial(repair, "adjusted", training),
    ]

    def everything(process_group):
        return process_group.size, *(job(process_group) for job in jobs)

    workers, projection, repaired = fit(Cluster(cluster.log), everything, 0, RaySettings(), Location.of(tmp_path))
    _, local_projection, local_repaired = everything(SingleProcess())
    assert repaired.method == "adjusted"
    assert workers == 2  # however small, a fit on a Ray that Ladder joined goes to Ray Train
    np.testing.assert_allclose(projection.weight, local_projection.weight, atol=1e-6)
    np.testing.assert_allclose(repaired.heads.logits(features), local_repaired.heads.logits(features), atol=1e-2)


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
