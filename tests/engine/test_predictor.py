import json
from pathlib import Path

import pytest

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.lifecycle.predictor import Predictor
from ladder_ray.run.bundle import read_bundle


@pytest.mark.parametrize(
    "damage",
    [
        lambda manifest: manifest["backbone"]["architecture"].update(name="resnet18"),
        lambda manifest: manifest["preprocessing"].update(mean=[0.5, 0.5]),
        lambda manifest: manifest["preprocessing"].update(std=[0, 0, 0]),
        lambda manifest: manifest["slices"][0].update(id="absent"),
    ],
    ids=["architecture", "mean", "std", "slice"],
)
def test_a_bundle_whose_parts_do_not_fit_is_refused_before_any_image(run, damage):
    file = Path(run, "model/bundle.json")
    damage(manifest := json.loads(file.read_text()) | {"checksum": None})
    file.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="The bundle is damaged"):
        Predictor(read_bundle(Location.of(run)))
