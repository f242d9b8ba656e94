import numpy as np
import pandas as pd
from helpers import saved
from scans import picture, write

from ladder_ray.core.classes import Classes
from ladder_ray.core.location import Location
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import serial_map
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.reading import Data
from ladder_ray.run.copies import KnownImages, copies_of, copy_numbers
from ladder_ray.run.fingerprints import with_fingerprints
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.unpack import unpack


def listed(folder, stages):
    data = Data(Location.of(folder), DataSettings(), train=True)
    table = unpack(data.audited(Classes.numbered(2)), stages, Progress())
    return data, with_fingerprints(table, stages, serial_map, DataSettings())


def photo(seed, side=96, kind="PNG"):
    return saved(picture(seed, (96, 96)).resize((side, side)), kind, quality=90)


def test_a_resized_copy_is_found_in_the_train_rows_of_a_parquet_file(tmp_path):
    images = [photo(0), photo(1), photo(2), photo(3), photo(2, 64, "JPEG"), photo(4)]
    splits = ["val", "train", "train", "val", "val", "train"]
    pd.DataFrame({"image": images, "label": [0, 1] * 3, "split": splits}).to_parquet(tmp_path / "a.parquet")
    data, table = listed(tmp_path / "a.parquet", Location.of(tmp_path / "stages"))
    ((train_row, row),) = KnownImages.of(table, serial_map, None).found_in(data.train_batches)
    assert (train_row, table.rows[row]) == (2, 4)


def test_a_runs_images_are_known_by_their_sketches_once_their_files_are_gone(tmp_path):
    run = RunFolder(Location.of(tmp_path / "run"))
    _, audited = listed(
        write(tmp_path / "data", {f"{seed % 2}/{seed}.png": photo(seed) for seed in range(4)}), run.stages
    )
    files = {"0/a.jpg": photo(0, 80, "JPEG"), "0/b.png": photo(1), "1/c.png": photo(9), "1/d.png": b"broken"}
    _, pool = listed(write(tmp_path / "pool", files), run.stages)
    assert len(np.unique(copy_numbers(audited, serial_map, run.stages))) == 4
    for gone in (0, 1):
        found, count = copies_of(pool, audited, run)
        assert (found.tolist(), count) == ([True, True, False, False], gone)
        (tmp_path / "data/0/0.png").unlink(missing_ok=True)
