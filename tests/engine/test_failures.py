import numpy as np
import pytest
import torch

from ladder_ray.core.errors import InputError, LadderError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import RaySettings
from ladder_ray.engine.cluster import Cluster
from ladder_ray.engine.failures import explained
from ladder_ray.engine.network_jobs import ImageFiles
from ladder_ray.engine.train import fit_network
from ladder_ray.models.preprocessing import Preprocessing

MESSAGE = "The image cat.png cannot be opened: it is not there."


def load(error):
    def collate(_):
        raise error

    batches = iter(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate, multiprocessing_context="fork"))
    try:
        next(batches)
    finally:
        batches._shutdown_workers()  # left to the garbage collector, it would stall another test for five seconds


@pytest.mark.parametrize(
    ("error", "expected"),
    [(InputError(MESSAGE), f"^{MESSAGE}$"), (OSError("cat.png is locked"), "^Fitting failed: OSError: cat.png is")],
)
def test_a_loader_process_error_keeps_its_own_message(tmp_path, error, expected):
    with pytest.raises(LadderError, match=expected) as raised, explained("Fitting", Location.of(tmp_path)):
        load(error)
    assert isinstance(raised.value, InputError) == isinstance(error, InputError)


def test_so_it_does_in_a_fit_on_the_driver(tmp_path):
    folder, settings = Location.of(tmp_path), RaySettings(fit_on="driver")
    with pytest.raises(InputError, match=f"^{MESSAGE}$"):
        fit_network(Cluster(folder / "log"), lambda _: load(InputError(MESSAGE)), settings, folder)


def test_an_image_that_spoils_during_training_is_named(tmp_path):
    (tmp_path / "cat.png").write_bytes(b"half an upload")
    preprocessing = Preprocessing((3, 8, 8), "bilinear", (0.5,) * 3, (0.5,) * 3, 1.0)
    with pytest.raises(InputError, match=r"cat\.png could be read when training began"):
        ImageFiles(Location.of(tmp_path), np.array(["cat.png"], object), preprocessing)[0]
