"""The Ray Serve application for a bundle."""

from itertools import chain
from typing import Any

import ray
import torch
from ray import serve

from ladder_ray.core.location import Location
from ladder_ray.core.settings import Settings
from ladder_ray.engine.cluster import Pool
from ladder_ray.lifecycle.predictor import Predictor
from ladder_ray.run.bundle import Bundle, read_bundle
from ladder_ray.serving.ingress import Gateway
from ladder_ray.serving.replica import Model
from ladder_ray.serving.service import BundleInfo
from ladder_ray.web.access import Access
from ladder_ray.web.listener import DRAIN_SECONDS

QUIET_LOGS = {"enable_access_log": False, "log_level": "WARNING"}
_COMMON: Any = {"graceful_shutdown_timeout_s": DRAIN_SECONDS, "health_check_period_s": 2, "logging_config": QUIET_LOGS}
_DECODERS_PER_GPU = 4
_UNLIMITED = 1_000_000


def checked_bundle(folder: Location, settings: Settings) -> Bundle:
    """One that has been seen to classify, so that a damaged one is refused before anything starts."""
    bundle = read_bundle(folder, settings.model.code)
    Predictor(bundle, torch.device("cpu"))
    return bundle


def cluster_application(folder: Location, settings: Settings, access: Access) -> Any:
    """For the Ray that this process is in, with a replica for each of its GPUs or CPUs at most."""
    resources = ray.cluster_resources() if ray.is_initialized() else {}
    gpus = int(resources.get("GPU", 0)) if settings.ray.gpus is None else settings.ray.gpus
    pool = Pool(gpus, 0, 1) if gpus else Pool(int(resources.get("CPU", 1)), 1, 0)
    bundle = checked_bundle(folder, settings)
    ingress = serve.deployment(serve.ingress()(Gateway)).options(
        ray_actor_options={"num_cpus": 0},
        # The gateway does its own refusing. Serve's would be plain text, and would count stalled uploads.
        max_ongoing_requests=_UNLIMITED,
        **_COMMON,
    )
    return ingress.bind(model_application(bundle, folder, settings, pool), bundle_info(bundle), settings.serve, access)


def bundle_info(bundle: Bundle) -> BundleInfo:
    slices = (bundle.names_of(task, (known.name for known in task.slices)) for task in bundle.tasks)
    causes = {one.id: one.name for task in bundle.tasks for one in task.causes}
    return BundleInfo(
        1 if bundle.is_multi_label else len(bundle.tasks[0].heads.bias),
        tuple(chain(*slices)),
        bundle.is_multi_label,
        causes,
        any(task.abstain for task in bundle.tasks),
    )


def model_application(bundle: Bundle, folder: Location, everything: Settings, pool: Pool) -> Any:
    """Replicas read `bundle` from `folder`."""
    settings = everything.serve
    most = settings.max_replicas or max(pool.actors, settings.min_replicas)
    model = serve.deployment(Model).options(
        ray_actor_options={"num_cpus": pool.cpus, "num_gpus": pool.gpus},
        max_ongoing_requests=2 * settings.batch_size,  # one batch is decoded while another runs
        autoscaling_config={
            "min_replicas": settings.min_replicas,
            "initial_replicas": max(settings.min_replicas, min(2, most)),
            "max_replicas": most,
            "target_ongoing_requests": 2,
            "upscale_delay_s": 5,
        },
        **_COMMON,
    )
    decoders = int(pool.cpus) or _DECODERS_PER_GPU
    return model.bind(folder, bundle.fingerprint, everything.model.code, settings, decoders)
