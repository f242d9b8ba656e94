"""A classifier that comes as an ONNX file, against what ONNX Runtime itself makes of that file."""

import json
import shutil

import numpy as np
import onnx
import onnx.parser
import pytest
from classifiers import IN_DRIVER, load, photo_folder
from machines import serving
from onnx import numpy_helper
from PIL import Image
from torch import nn

import ladder_ray
from ladder_ray import InputError
from ladder_ray.models.onnx_classifier.network import quiet_runtime

SIDE = 16
BYTES = {"preprocess.resize": [SIDE, SIDE], "preprocess.mean": [0] * 3, "preprocess.std": [1 / 255] * 3}
UNIT = BYTES | {"preprocess.std": [1] * 3}
NAMED = {"model.classes": ["ant", "bee", "cow"]}
REPAIRED = IN_DRIVER | {"repair.method": "class-balanced", "repair.allow_worse": True}
TRUNK = "c = Conv(x, kernel) r = Relu(c) g = GlobalAveragePool(r) f = Flatten(g)"
KERAS = f"s = Mul(image, step) x = Transpose<perm = [0, 3, 1, 2]>(s) {TRUNK}"
PLAIN = f"x = Identity(image) {TRUNK}"
DENSE, GEMM = "m = MatMul(f, dense) z = Add(m, bias)", "z = Gemm<transB = 1>(f, rows, bias)"
NHWC, NCHW = f"float[N, {SIDE}, {SIDE}, 3]", f"float[N, 3, {SIDE}, {SIDE}]"
ULTRALYTICS = {"task": "classify", "imgsz": f"[{SIDE}, {SIDE}]", "names": "{0: 'ant', 1: 'bee', 2: 'cow'}"}


def graph(file, image, body, outputs="float[N, 3] y", metadata=None, **options):
    """A convolution and a head, with those of these weights that the body names."""
    rng = np.random.default_rng(0)
    kernel, dense = 0.3 * rng.normal(size=(12, 3, 3, 3)), rng.normal(size=(12, 3))
    weights = {"kernel": kernel, "dense": dense, "rows": dense.T, "filters": dense.T[..., None, None]}
    weights |= {"column": dense[:, :1], "bias": rng.normal(size=3), "step": 1 / 255, "half": 0.5}
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 13]> g ({image} image) => ({outputs}) {{{body}}}'
    )
    used = {name for node in model.graph.node for name in node.input}
    tensors = (
        numpy_helper.from_array(np.array(values, "f4"), name) for name, values in weights.items() if name in used
    )
    model.graph.initializer.extend(tensors)
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, file, **options)
    return file


def outputs_of(file, images):
    """One image at a time, as the file's own user would run it."""
    session = quiet_runtime().InferenceSession(file, providers=["CPUExecutionProvider"])
    return np.concatenate([session.run(["y"], {"image": image[None]})[0].reshape(1, -1) for image in images])


def as_keras(pixels):
    return pixels.astype("f4")


def as_torch(pixels):
    return pixels.transpose(0, 3, 1, 2).astype("f4") / 255


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return photo_folder(tmp_path_factory.mktemp("photos"), NAMED["model.classes"], 90, SIDE)


SOFTMAX = "y = Softmax(z)"
FROM_BYTES = f"b = Cast<to = 1>(image) {KERAS.replace('image', 'b')}"
ONE_BY_ONE = "k = Constant<value = int64[2] {1, -1}>() o = Reshape(z, k) y = Softmax(o)"
POOLED = "h = Conv(r, filters) e = Relu(h) a = GlobalAveragePool(e) z = Flatten(a)"
AVERAGED = "p = Softmax(z) q = Softmax(m) a = Add(p, q) y = Mul(a, half)"
RESIZED, BGR = {"preprocess.resize": [SIDE, SIDE]}, BYTES | {"preprocess.bgr": True}
# The input, the graph, the settings, what its user does to the pixels, and the width of the features.
CASES = {
    "keras": (NHWC, f"{KERAS} {DENSE} p = Softmax(z) y = Identity(p)", BYTES, as_keras, 12),
    "batch of one": (NCHW.replace("N", "1"), f"{PLAIN} {GEMM} {SOFTMAX}", UNIT, as_torch, 12),
    "bytes": (NHWC.replace("float", "uint8"), f"{FROM_BYTES} {DENSE} {SOFTMAX}", RESIZED, np.array, 12),
    "bgr": (NHWC, f"{KERAS} {DENSE} {SOFTMAX}", BGR, lambda pixels: as_keras(pixels[..., ::-1]), 12),
    "open shape": ("float[N, H, W, C]", f"{KERAS} {DENSE} {SOFTMAX}", BYTES, as_keras, 12),
    "hidden batch of one": (NCHW, f"{PLAIN} {GEMM} {ONE_BY_ONE}", UNIT, as_torch, 12),
    "temperature": (NCHW, f"{PLAIN} {GEMM} t = Div(z, half) y = Softmax(t)", UNIT, as_torch, 12),
    "convolution": (NCHW, f"{PLAIN} h = Conv(g, filters, bias) z = Flatten(h) {SOFTMAX}", UNIT, as_torch, 12),
    "pooled last": (NCHW, f"{PLAIN} {POOLED} {SOFTMAX}", UNIT, as_torch, 12 + 3),
    "two softmaxes": (NCHW, f"{PLAIN} {DENSE} {AVERAGED}", UNIT, as_torch, 12 + 3),
}


@pytest.mark.parametrize("case", ["keras", *(pytest.param(case, marks=pytest.mark.slow) for case in [*CASES][1:])])
def test_it_is_audited_repaired_and_exported_with_its_own_inputs_and_outputs(tmp_path, photos, case):
    (image, body, settings, prepare, width), (data, images) = CASES[case], photos
    file = graph(tmp_path / "model.onnx", image, body)
    assert load(file, **settings).head.weight.shape == (1, 3, width)  # the features, and the logits if it has no head
    run = ladder_ray.audit(data, model=file, out=tmp_path / "run", settings=REPAIRED | NAMED | settings, progress=False)
    rows, names = run.predictions(), np.array(NAMED["model.classes"])
    inputs = prepare(np.stack([images[name] for name in rows.id]))
    exported = ladder_ray.export(run, out=tmp_path / "repaired.onnx").path
    onnx.checker.check_model(exported)
    for model, column in ((file, "original"), (exported, "repaired")):
        own = outputs_of(model, inputs)
        assert names[own.argmax(1)].tolist() == rows[column].tolist()
        np.testing.assert_allclose(rows[f"{column}_confidence"], own.max(1), atol=1e-4)
    assert (rows.original != rows.repaired).any()
    file.unlink()
    answers = ladder_ray.predict(run, data, progress=False).set_index("id").loc[rows.id]
    np.testing.assert_allclose(answers.confidence, rows.repaired_confidence, atol=1e-5)
    again = load(exported)  # the export says how its images are prepared
    features = again.backbone.build().embed_images(np.stack([images[name] for name in rows.id]).transpose(0, 3, 1, 2))
    np.testing.assert_allclose(again.head.answers(features)[1], own, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("head", "names"), [(DENSE, NAMED["model.classes"]), ("z = MatMul(f, column)", ["bee"])])
def test_sigmoids_are_a_yes_or_a_no_each(tmp_path, photos, head, names):
    data, images = photos
    file = graph(tmp_path / "model.onnx", NHWC, f"{KERAS} {head} y = Sigmoid(z)", f"float[N, {len(names)}] y")
    settings = REPAIRED | BYTES | {"model.classes": names} | ({"data.positive": "bee"} if len(names) == 1 else {})
    run = ladder_ray.audit(data, model=file, out=tmp_path / "run", settings=settings, progress=False)
    rows = run.predictions().query("label in ('bee', 'non-bee')")
    inputs, exported = as_keras(np.stack([images[name] for name in rows.id])), tmp_path / "repaired.onnx"
    ladder_ray.export(run, out=exported)
    before, after = (outputs_of(model, inputs)[:, names.index("bee")] for model in (file, exported))
    np.testing.assert_allclose(rows.original_confidence, np.maximum(before, 1 - before), atol=1e-5)
    assert (after > 0.5).tolist() == (rows.repaired == "bee").tolist()


@pytest.mark.slow
def test_its_bundle_is_served(tmp_path, photos):
    data, file = photos[0], graph(tmp_path / "best.onnx", *CASES["batch of one"][:2], metadata=ULTRALYTICS)
    run = ladder_ray.audit(data, model=file, out=tmp_path / "run", settings=REPAIRED, progress=False)
    file.unlink()
    with serving(run.bundle, tmp_path / "log") as server:
        for row in run.predictions().sample(5, random_state=0).itertuples():
            answer = server.client.post("/predict", content=(data / row.id).read_bytes()).json()["predictions"][0]
            assert (answer["label"], answer["confidence"]) == (
                row.repaired,
                pytest.approx(row.repaired_confidence, 1e-4),
            )


def test_ultralytics_metadata_gives_the_classes_and_the_preprocessing(tmp_path):
    file = graph(tmp_path / "best.onnx", *CASES["batch of one"][:2], metadata=ULTRALYTICS)
    classifier = load(file)
    wide = np.random.default_rng(0).integers(0, 256, (SIDE, 2 * SIDE, 3), dtype=np.uint8)
    pixels = classifier.backbone.preprocessing.cropper()(Image.fromarray(wide))
    found = classifier.head.answers(classifier.backbone.build().embed_images(pixels[None]))[1]
    np.testing.assert_allclose(found, outputs_of(file, as_torch(wide[None, :, SIDE // 2 : -SIDE // 2])), atol=1e-5)
    assert classifier.classes.names == ("ant", "bee", "cow")
    assert "ultralytics" in classifier.notes[0]
    with pytest.raises(InputError, match='for the task "detect"'):
        load(graph(file, *CASES["batch of one"][:2], metadata=ULTRALYTICS | {"task": "detect"}))


def test_external_data_is_taken_into_the_bundle_and_only_from_beside_the_file(tmp_path):
    (folder := tmp_path / "model").mkdir()
    body, outputs = f"{PLAIN} {GEMM} y = Identity(z)", "float[N, 12] f, float[N, 3] y"
    options = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0}
    classifier = load(file := graph(folder / "model.onnx", NCHW, body, outputs, **options), **UNIT)
    pixels = classifier.backbone.preprocessing.noise(5)
    expected = outputs_of(file, pixels.astype("f4") / 255)
    shutil.move(folder / "weights.data", tmp_path)
    np.testing.assert_allclose(
        classifier.head.logits(classifier.backbone.build().embed_images(pixels)), expected, atol=1e-4
    )
    with pytest.raises(InputError, match=r"weights\.data, which does not exist"):
        load(file, **UNIT)
    (folder / "weights.data").symlink_to(tmp_path / "weights.data")
    with pytest.raises(InputError, match="outside its folder"):
        load(file, **UNIT)


@pytest.mark.parametrize(
    ("body", "outputs", "settings", "message"),
    [
        (f"{DENSE} y = Softmax(z)", "float[N, 3] y", {}, r"does not say how.*resize=\[16, 16\].*from 0 to 255"),
        (
            f"{DENSE} y = Softmax(z)",
            "float[N, 3] y",
            BYTES | {"preprocess.resize": [8, 8]},
            "takes images of 3 x 16 x 16",
        ),
        ("y = Identity(r)", "float[N, 12, 14, 14] y", BYTES, "no row of scores"),
        ("y = Identity(f)", "float[N, 12] y", BYTES, "look like features"),
    ],
)
def test_what_the_file_does_not_say_is_asked_for(tmp_path, body, outputs, settings, message):
    with pytest.raises(InputError, match=message):
        load(graph(tmp_path / "model.onnx", NHWC, f"{KERAS} {body}", outputs), ("0", "1"), **settings)


def test_its_backbone_cannot_be_trained_and_a_damaged_file_is_refused(tmp_path, photos):
    file, settings = graph(tmp_path / "model.onnx", *CASES["keras"][:2]), IN_DRIVER | BYTES | NAMED
    with pytest.raises(InputError, match="ONNX file can be run but not trained"):
        ladder_ray.audit(photos[0], model=file, out=tmp_path / "run", settings=settings | {"repair.method": "lora"})
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(InputError, match=r"The ONNX file .* does not load"):
        load(file, **BYTES)


@pytest.mark.slow
@pytest.mark.parametrize("several", [False, True])
def test_ladders_own_export_is_audited_with_no_settings(tmp_path, photos, several):
    module = nn.Sequential(nn.Conv2d(3, 40, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(40, 2))
    module[4].weight.data *= 10
    first, _ = photo_folder(tmp_path / "first", count=60, side=20)
    settings = UNIT | {"model.classes": ["ant", "bee"], "model.multi_label": several, "model.threshold": 0.4}
    settings |= REPAIRED | {"data.upright": False, "data.bit_depth": 12}
    run = ladder_ray.audit(first, model=module, out=tmp_path / "run", settings=settings, progress=False)
    file = ladder_ray.export(run, out=tmp_path / "model.onnx").path
    stored = {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}
    assert [stored[key] for key in ("bit_depth", "window", "frame", "upright")] == [12, None, None, False]

    second, images = photo_folder(tmp_path / "second", count=60, side=SIDE)
    again = ladder_ray.audit(second, model=file, out=tmp_path / "again", settings=REPAIRED, progress=False)
    keys = ["id", "output"] if several else ["id"]
    rows = again.predictions().merge(ladder_ray.predict(run, second, progress=False), on=keys, suffixes=("", "_then"))
    assert rows.original.tolist() == rows.label_then.tolist()
    np.testing.assert_allclose(rows.original_confidence, rows.confidence, atol=1e-4)
    assert not again.findings.settings.data.upright

    session = quiet_runtime().InferenceSession(ladder_ray.export(again, out=tmp_path / "twice.onnx").path)
    logits, probabilities = session.run(None, {"pixel_values": as_torch(np.stack([images[name] for name in rows.id]))})
    bee = rows.label.isin(["bee", "non-bee"]) if several else np.ones(len(rows), bool)
    margins = logits[:, 1] if several else logits[:, 1] - logits[:, 0]
    assert (margins > 0)[bee].tolist() == (rows.repaired == "bee")[bee].tolist()
    threshold = stored["threshold"][1] if several else stored["threshold"]
    assert (probabilities[:, 1] > threshold).tolist() == (margins > 0).tolist()
