"""The same 200 images, in every form that DATA can take."""

import json
import shutil

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from helpers import NO_ENCODER, extractions, write_tar
from PIL import Image

import ladder_ray

CLASSES = ["even digit", "odd digit"]
SETTINGS = NO_ENCODER | {"repair.method": "class-balanced"}


@pytest.fixture(scope="module")
def rows(case):
    rows = pd.read_csv(case / "metadata.csv").iloc[390:590].reset_index(drop=True)
    return rows.assign(content=[(case / name).read_bytes() for name in rows.file_name], y=rows.label.map(CLASSES.index))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """One run for all the forms, so that those which hold the same files share one pass."""
    return tmp_path_factory.mktemp("forms") / "run"


def audit(data, case, out, **settings):
    return ladder_ray.audit(data, model=case / "model", out=out, settings=SETTINGS | settings, progress=False)


def answers(run):
    return run.predictions().drop(columns="id").sort_values(["split", "original_confidence"], ignore_index=True)


@pytest.fixture(scope="module")
def expected(cluster, case, rows, out):
    rows[["file_name", "label", "split"]].to_csv(case / "forms.csv", index=False)
    return answers(audit(case / "forms.csv", case, out))


def split_folders(rows, folder):
    for row in rows.itertuples():
        (file := folder / row.split / row.label / row.file_name[-8:]).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(row.content)
    return folder


def zip_file(rows, folder):
    return shutil.make_archive(folder / "data", "zip", split_folders(rows, folder / "data"))


def tsv(rows, folder):
    rows[["file_name", "y", "split"]].to_csv(folder / "a.tsv", sep="\t", index=False)
    return folder / "a.tsv"


def json_lines(rows, folder):
    rows[["file_name", "label", "split"]].to_json(folder / "metadata.jsonl", orient="records", lines=True)
    return folder


def parquet(rows, folder):
    rows.drop(columns="content").to_parquet(folder / "a.parquet")
    return folder / "a.parquet"


def hugging_face(rows, _):
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=CLASSES[::-1])})
    columns = {
        name: {"image": part.content.tolist(), "label": part.label.tolist()} for name, part in rows.groupby("split")
    }
    return datasets.DatasetDict({name: datasets.Dataset.from_dict(one, features) for name, one in columns.items()})


def parquet_with_images(rows, folder):
    for split, part in hugging_face(rows, None).items():
        part.to_parquet(folder / f"data/{split}-00000-of-00001.parquet")
    return folder


def webdataset(rows, folder):
    for number, part in rows.groupby(rows.index // 80):
        members = {}
        for row in part.itertuples():
            key, about = row.file_name[:-4], json.dumps({"split": row.split})
            members |= {f"{key}.png": row.content, f"{key}.cls": b"%d" % row.y, f"{key}.json": about.encode()}
        write_tar(folder / f"shard-{number}.tar{'.gz' * number.bit_count()}", members)
    return folder


def data_frame(rows, _):
    return rows[["file_name", "label", "split"]]


def torch_dataset(rows, folder):
    def tensors(split):
        pictures = torchvision.datasets.ImageFolder(split_folders(rows, folder) / split)
        images = torch.stack([torch.tensor(np.asarray(Image.open(file))).permute(2, 0, 1) for file, _ in pictures.imgs])
        return torch.utils.data.TensorDataset(images, torch.tensor(pictures.targets))

    return {"val": tensors("val"), "test": tensors("test")}


def image_folder(rows, folder):
    return {split: torchvision.datasets.ImageFolder(split_folders(rows, folder) / split) for split in ("val", "test")}


@pytest.mark.parametrize(
    "form",
    [
        split_folders,
        zip_file,
        tsv,
        json_lines,
        parquet,
        parquet_with_images,
        webdataset,
        data_frame,
        hugging_face,
        torch_dataset,
        image_folder,
    ],
)
def test_every_form_gives_the_same_predictions(form, rows, case, out, expected, tmp_path):
    by_path = {"data.root": str(case)} if form in (tsv, json_lines, parquet, data_frame) else {}
    run = audit(form(rows, tmp_path), case, out, **by_path)
    assert len(expected) == 200
    pd.testing.assert_frame_equal(answers(run), expected, atol=5e-3, rtol=0)
    assert all(Image.open(file).size == (96, 96) for file in run.images().filepath[:3])


def test_a_moved_image_costs_no_pass_and_hardly_changes_the_cut(cluster, rows, case, expected, tmp_path):
    data, out = split_folders(rows.assign(split=""), tmp_path / "data"), tmp_path / "run"
    first = audit(data, case, out).predictions()
    np.testing.assert_allclose(np.sort(first.original_confidence), np.sort(expected.original_confidence), atol=1e-4)
    before = extractions(out)
    shutil.move(data / first.id[0], data / "odd digit")
    second = audit(data, case, out).predictions()
    assert not [file for file, _ in extractions(out).items() - before.items() if "features" in file.parent.name]
    sides = [set(zip(rows.id.str[-8:], rows.split, strict=True)) for rows in (first, second)]
    assert len(sides[0] - sides[1]) <= 3  # the image itself, and one of each class
    assert (second.label == "odd digit").sum() == (first.label == "odd digit").sum() + 1


def test_a_classifier_can_be_trained_on_images_inside_a_dataset(cluster, rows, case, tmp_path):
    data, settings = hugging_face(rows, None), {"train.epochs": 1, "ray.fit_on": "driver"}
    splits = {"train": data["val"], "val": data["test"]}
    trained = ladder_ray.train(splits, model=case / "model", out=tmp_path, settings=settings, progress=False)
    assert (trained.classes, trained.images, trained.val_images) == (tuple(CLASSES), 120, 80)


def test_swapped_labels_stop_it_and_an_image_in_two_splits_is_left_out_of_test(rows, case, out, expected, tmp_path):
    twice = pd.concat([rows, rows.head(1).assign(split="test", file_name="copy.png")], ignore_index=True)
    with pytest.raises(
        ladder_ray.InputError, match='look permuted: the classifier would do far better if you read "even'
    ):
        audit(webdataset(twice.assign(y=1 - twice.y), tmp_path), case, out)
    findings = audit(webdataset(twice, tmp_path), case, out).findings
    assert [(one.what, one.why) for one in findings.left_out] == [
        ("copy.png", "It is a test image that is a copy of a val image")
    ]
