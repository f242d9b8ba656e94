"""What a release offered and stored must keep working. Each folder of `released/` is a record: add one, change none."""

import hashlib
import inspect
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import timm
import torch
import typer.main
from PIL import Image
from sklearn.datasets import load_sample_images

import ladder_ray
from ladder_ray.cli import app
from ladder_ray.core.location import Location
from ladder_ray.core.scorers import Observed
from ladder_ray.run.encoders import record_of_encoder
from ladder_ray.run.kept import read_kept

RELEASES = sorted(Path(__file__).with_name("released").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def surface():
    """A line for each thing that a caller can name. One that a caller must give ends in "required"."""
    for name in ladder_ray.__all__:
        yield name
        public = getattr(ladder_ray, name)
        if inspect.isfunction(public):
            yield from parameters(name, public)
        for member, value in vars(public).items() if inspect.isclass(public) else ():
            if not member.startswith("_"):
                yield f"{name}.{member}"
                yield from parameters(f"{name}.{member}", value) if inspect.isfunction(value) else ()
    for name, command in typer.main.get_command(app).commands.items():
        yield f"ladder {name}"
        for at, one in enumerate(command.params):
            called = one.opts[0] if one.opts[0].startswith("-") else f"argument {at}"
            yield f"ladder {name}: {called} {'required' if one.required else f'= {one.default!r}'}"


def parameters(name, function):
    for at, one in enumerate(inspect.signature(function).parameters.values()):
        place = "" if one.kind is one.KEYWORD_ONLY else f" at {at}"
        yield f"{name}: {one.name}{place} {'required' if one.default is one.empty else f'= {one.default!r}'}"


def test_every_released_call_can_still_be_made(release):
    then, now = set((release / "surface.txt").read_text().splitlines()), set(surface())
    once_required = {re.sub(r" = .*", " required", line) for line in now}  # a caller may still give it
    assert not then - now - once_required
    assert not {line for line in now - then if line.endswith(" required") and line.partition(":")[0] in then}


def put_tensors(bundle, kind, tensors):
    """No weights are kept in the repository, so a stored bundle gets its tensor files here."""
    content = safetensors.numpy.save(tensors)
    name = f"{kind}-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
    (bundle / name).write_bytes(content)
    manifest = bundle / "bundle.json"
    manifest.write_text(manifest.read_text().replace(f"{kind}-0000000000000000.safetensors", name))


@pytest.fixture
def stored(release):
    """A run of synthetic features, with a threshold, a group column and a named column."""
    heads = json.loads((release / "heads.json").read_text())
    doubles = json.loads(file.read_text()) if (file := release / "doubles.json").exists() else ()
    tensors = {name: np.array(values, "f8" if name in doubles else "f4") for name, values in heads.items()}
    put_tensors(release / "run/model", "heads", tensors)
    return release / "run"


def holds(now, then):
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_a_stored_run_opens_whole(stored):
    run = ladder_ray.Run(stored)
    assert holds(run.findings.model_dump(mode="json"), json.loads((stored / "findings.json").read_text()))
    predictions, members = (pd.read_parquet(stored / f"{name}.parquet") for name in ("predictions", "members"))
    pd.testing.assert_frame_equal(run.predictions()[predictions.columns], predictions)
    pd.testing.assert_frame_equal(run.members()[members.columns], members)
    assert set(run.images()["column.site"]) == {"A", "B"}
    assert set(ladder_ray.errors(run).id) == set(predictions.id[predictions.label != predictions.original])
    assert ladder_ray.check(run, min_slice_accuracy=0.6).outcome == "fail"


def test_a_stored_run_predicts_as_it_did_and_can_be_repaired_again(stored):
    then = pd.read_parquet(stored / "predictions.parquet")
    answers = ladder_ray.predict(stored, stored / ladder_ray.Run(stored).findings.data, progress=False)
    assert answers.label.tolist() == then.repaired.tolist()
    np.testing.assert_allclose(answers.confidence, then.repaired_confidence, atol=1e-5)
    again = ladder_ray.repair(stored, method="class-balanced", settings={"ray.fit_on": "driver"}, progress=False)
    assert again.predictions().original.tolist() == then.original.tolist()


def test_a_stored_run_can_be_compared_and_its_slices_kept_with_no_new_audit(stored, tmp_path):
    run = ladder_ray.Run(stored)
    of_a_site = next(found for found in run.findings.slices if found.source == "column")
    (kept,) = ladder_ray.keep(run, [of_a_site.id], out=tmp_path / "slices.yaml", progress=False)
    compared = ladder_ray.compare(run, run, settings={"slices.file": str(tmp_path / "slices.yaml")}, progress=False)
    (part,) = (part for part in compared.unchanged if part.kind == "kept")
    assert kept.detector.column == "site"
    assert part.size == (run.members().slice == of_a_site.id).sum()


def releases_with(part):
    return pytest.mark.parametrize(
        "release", [one for one in RELEASES if (one / part).exists()], indirect=True, ids=lambda one: one.name
    )


@releases_with("run/stages")
def test_a_stored_run_serves_the_retraining_commands_with_no_new_audit(stored):
    run = ladder_ray.Run(stored)
    pd.testing.assert_frame_equal(run.causes().drop(columns="name"), pd.read_parquet(stored / "causes.parquet"))
    assert set(ladder_ray.labels(run, progress=False).id) == set(run.predictions().id)
    assert ladder_ray.compare(run, run, progress=False)


@releases_with("outputs")
def test_a_stored_run_of_several_outputs_opens_whole_and_predicts_as_it_did(release):
    stored = release / "outputs"
    for head in json.loads((release / "outputs-heads.json").read_text()):
        put_tensors(stored / "model", "heads", {name: np.array(values, kind) for name, (kind, values) in head.items()})
    run, then = ladder_ray.Run(stored), pd.read_parquet(stored / "predictions.parquet")
    assert holds(run.findings.model_dump(mode="json"), json.loads((stored / "findings.json").read_text()))
    pd.testing.assert_frame_equal(run.predictions()[then.columns], then)
    answers = ladder_ray.predict(stored, stored / run.findings.data, progress=False)
    both = then.merge(answers, on=["id", "output"], suffixes=("", "_now"))
    assert both.label_now.tolist() == then.repaired.tolist()
    np.testing.assert_allclose(both.confidence, then.repaired_confidence, atol=1e-5)


@releases_with("bundle")
def test_a_stored_bundle_with_a_backbone_answers_as_its_format_says(release, tmp_path):
    bundle, photos = release / "bundle", tmp_path / "photos"
    torch.manual_seed(0)
    network, rng = timm.create_model("test_resnet", num_classes=3).eval(), np.random.default_rng(0)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    crops = [Image.fromarray(one[at:, : 640 - at]) for one in load_sample_images().images for at in range(0, 400, 50)]
    photos.mkdir()
    for at, crop in enumerate(crops):
        crop.save(photos / f"{at:02}.png")
    with torch.inference_mode():
        x = network.forward_head(network.forward_features(torch.stack(list(map(transform, crops)))), True).numpy()
    weight, router, rule = (np.float32(rng.normal(size=(*shape, x.shape[1]))) for shape in ((2, 3), (2,), ()))
    rule -= x.mean(0) * (rule @ x.mean(0)) / (x.mean(0) @ x.mean(0))  # so that 0 divides the photos
    tensors = {"weight": weight, "bias": -weight @ x.mean(0), "router_weight": router, "slice.s1": rule}
    put_tensors(bundle, "heads", tensors | {"router_bias": -router @ x.mean(0)})
    put_tensors(bundle, "backbone", {name: value.numpy() for name, value in network.state_dict().items()})

    answers = ladder_ray.predict(bundle, photos, progress=False)

    heads = ((x - x.mean(0)) @ router.T).argmax(1)
    labels = np.einsum("ncf,nf->nc", weight[heads], x - x.mean(0)).argmax(1)
    assert (set(heads), set(x @ rule > 0)) == ({0, 1}, {False, True})
    assert answers["head"].tolist() == heads.tolist()
    assert answers.label.tolist() == [("ant", "bee", "cat")[at] for at in labels]
    assert ["images at night" in one for one in answers.slices] == (x @ rule > 0).tolist()


@releases_with("slices.yaml")
def test_stored_kept_slices_find_the_same_images(release):
    site, warm, at_night = (kept.detector for kept in read_kept(Location.of(release / "slices.yaml")))
    images = Observed(np.empty((2, 0)), {"warmth": np.array([0.1, 0.3])}, {"site": np.array(["A", "B"], object)})
    assert site.holds(images).tolist() == warm.holds(images).tolist() == [False, True]
    assert (at_night.layout, at_night.of_vectors(np.eye(3)).tolist()) == ("window", [0, -3, -0.5])


@releases_with("encoder")
def test_a_stored_encoders_record_opens_whole(release):
    (file,) = (release / "encoder").iterdir()
    assert holds(record_of_encoder(str(file.parent)).model_dump(mode="json"), json.loads(file.read_text()))
