"""Models in a store, and the record of an encoder wherever it lies."""

import numpy as np
import pytest
from reported import tiny_encoder

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.engine.encoder import LazyEncoder
from ladder_ray.models.stored import folder_of
from ladder_ray.run.encoders import RECORD, EncoderRecord, record_of_encoder

TRAINED = EncoderRecord(library="transformers", crop_to_breast=True, concepts=(), images=("seen",), patients=())


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("LADDER_CACHE", str(tmp_path / "cache"))


def test_an_encoder_in_a_store_is_the_one_in_a_folder_with_its_record(s3, tmp_path):
    folder, remote = tiny_encoder(tmp_path / "encoder"), Location.of(s3("stored encoder"))
    (folder / RECORD).write_text(TRAINED.model_dump_json())
    for file in folder.iterdir():
        (remote / file.name).write(file.read_bytes())
    here, there = (LazyEncoder(EncoderSettings(model=str(place)), Progress()) for place in (folder, remote))
    assert (there.fingerprint, there.identity, there.record) == (here.fingerprint, here.identity, TRAINED)
    np.testing.assert_array_equal(there.load().embed_texts(["nodule"]), here.load().embed_texts(["nodule"]))


def test_a_copy_is_made_once_and_is_replaced_when_the_store_changes(s3):
    remote = Location.of(s3("changing"))
    with pytest.raises(InputError, match=r"has no config\.json"):
        folder_of(str(remote))
    (remote / "config.json").write(b"{}")
    written = ((first := folder_of(str(remote))) / "config.json").stat().st_mtime_ns
    assert (folder_of(str(remote)) / "config.json").stat().st_mtime_ns == written
    (remote / "config.json").write(b'{"new": 1}')
    assert (folder_of(str(remote)) / "config.json").read_bytes() == b'{"new": 1}'
    assert not first.exists()


def test_the_record_of_an_encoder_on_the_hub_is_read(monkeypatch, tmp_path):
    snapshot = tmp_path / "hub/models--someone--encoder/snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / RECORD).write_text(TRAINED.model_dump_json())
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert record_of_encoder(f"someone/encoder@{'a' * 40}") == TRAINED
