"""The baseline finders and training methods, through the public functions."""

from pathlib import Path

import pytest
import safetensors.numpy
from helpers import SMALL, extractions, rewrite

import ladder_ray

QUICK = {"train.pretrained": False, "train.resolution": 32, "train.epochs": 2, "train.batch_size": 64}


@pytest.fixture(scope="module")
def inked(case):
    """The case's table with its true attribute, which the test rows lack."""
    listed = {line.partition(",")[0] for line in (case / "metadata.csv").read_text().splitlines()}

    def known(rows):
        return [row | ({"ink": ""} if row["split"] == "test" else {}) for row in rows if row["file_name"] in listed]

    return rewrite(case / "truth.csv", known, case / "inked.csv")


def gain(done, case):
    scored = ladder_ray.evaluate(done, truth=case / "truth.csv")
    return scored.repaired.worst_group - scored.original.worst_group


@pytest.mark.parametrize("finder", ["domino", "b2t"])
def test_another_finder_takes_the_place_of_all_the_sources_and_is_confirmed_and_given_words(finder, case, run):
    before = extractions(run)
    done = ladder_ray.repair(run, settings={"discover.finder": finder}, progress=False)
    assert {one.source for one in done.findings.slices} == {finder}
    assert any(one.sentences for one in done.findings.with_status("confirmed"))
    assert ladder_ray.evaluate(done, truth=case / "truth.csv").precision_at_10 >= 0.5
    more = extractions(run).items() - before.items()
    assert all(file.parent.name.startswith(("embeddings", "train-features")) for file, _ in more)  # to name and advise
    assert len(ladder_ray.predict(done, case / done.predictions().id[1], progress=False)) == 1


def test_a_method_that_needs_groups_takes_the_slices_or_a_column(case, inked, run):
    by_slices = ladder_ray.repair(run, method="group-dro", progress=False)
    assert by_slices.findings.repair.method == "group-dro"
    assert "GroupDRO, in groups by class and confirmed slice" in Path(by_slices.report).read_text(encoding="utf-8")
    assert gain(by_slices, case) > 0.3

    settings = SMALL | {"repair.method": "group-dro", "baseline.attributes": "Ink"}
    by_column = ladder_ray.audit(inked, model=case / "model", out=run, settings=settings, progress=False)
    assert by_column.findings.repair.account.endswith("in groups by class and Ink.")
    assert "column" not in {one.source for one in by_column.findings.slices}
    assert gain(by_column, case) > 0.3


@pytest.mark.parametrize(
    ("column", "message"),
    [("paper", "paper"), ("label", "is the label"), ("file_name", "at most 100"), ("ink", "row 12")],
)
def test_a_column_that_cannot_give_groups_is_refused_before_any_work(case, inked, tmp_path, column, message):
    table = rewrite(inked, lambda rows: [*rows[:10], rows[10] | {"ink": ""}, *rows[11:]], case / "gap.csv")
    settings = SMALL | {"repair.method": "dfr", "baseline.attributes": column}
    with pytest.raises(ladder_ray.InputError, match=message):
        ladder_ray.audit(table, model=case / "model", out=tmp_path / "run", settings=settings, progress=False)
    assert not (tmp_path / "run").exists()


def test_a_repair_of_the_whole_network_goes_into_the_bundle_and_the_export(case, run, tmp_path):
    settings = {"repair.layers": "all", "train.epochs": 4, "train.batch_size": 32}
    done = ladder_ray.repair(run, method="lisa", settings=settings, progress=False)
    assert done.findings.repair.account.startswith("The whole network was trained by LISA, in groups")
    assert gain(done, case) > 0.3
    ladder_ray.export(done, out=tmp_path / "model")
    old, new = (safetensors.numpy.load_file(one / "model/model.safetensors") for one in (case, tmp_path))
    assert all((old[name] != new[name]).any() for name in old if name.endswith("weight"))


@pytest.mark.parametrize("method", ["jtt", "group-dro"])
def test_two_workers_train_by_a_method(cluster, inked, tmp_path, method):
    swapped = {"train": "val", "val": "train", "test": "test"}
    table = rewrite(
        inked, lambda rows: [row | {"split": swapped[row["split"]]} for row in rows], inked.with_stem(method)
    )
    options = {"model": "resnet10t", "out": tmp_path, "settings": QUICK | {"baseline.attributes": "ink"}}
    assert ladder_ray.train(table, method=method, progress=False, **options).images == 500
    with pytest.raises(ladder_ray.InputError, match="trained on other data or settings"):
        ladder_ray.train(table, method="erm", progress=False, **options)


def test_training_refuses_a_method_that_needs_groups_without_any(case, tmp_path):
    with pytest.raises(ladder_ray.InputError, match=r"needs groups.*baseline\.attributes"):
        ladder_ray.train(case, model="resnet10t", out=tmp_path / "model", method="irm", settings=QUICK, progress=False)
