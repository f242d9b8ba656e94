"""Images that came inside Parquet or tar files, as files of their own in the run's cache.

Those formats are made to be read from start to end, and an audit reads by class, by sample and one at a time. A file
is named for its content, so a table that is written again with other labels holds the same images.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.digest import digest, distinct
from ladder_ray.core.location import Location, concurrently
from ladder_ray.core.progress import Progress
from ladder_ray.data.images import suffix_of
from ladder_ray.data.listing import Pack
from ladder_ray.data.table import Table
from ladder_ray.store.stages import Stage

_AT_ONCE = 64


def unpacked(table: Table, stages: Location, progress: Progress) -> Table:
    if not table.packs:
        return table
    folder, names, start = stages / "images", np.empty(len(table), object), 0
    with progress.stage("unpack", "Unpacking the images"):
        present = set(folder.files())
        for done, pack in enumerate(table.packs):
            progress.advance(done, len(table.packs), "files")
            mine = np.flatnonzero((start <= table.rows) & (table.rows < start + pack.count))
            mine = mine[np.argsort(table.rows[mine])]
            wanted, info, start = table.rows[mine] - start, pack.file.info(), start + pack.count
            stage = Stage(stages, "unpacked", list[str], str(pack.file), info.size, info.mtime_ns, pack.part, wanted)
            known = stage.load() if len(wanted) else []
            if known is None or not present.issuperset(known):
                known = stage.commit(_unpack(pack, wanted, folder, present))
            names[mine] = known
    return replace(table, root=folder, paths=names, fingerprints=distinct(names), packs=())


def _unpack(pack: Pack, wanted: Ints, folder: Location, present: set[str]) -> list[str]:
    def write(content: bytes) -> str:
        if (name := digest(content) + suffix_of(content)) not in present:
            (folder / name).write(content)
        return name

    places, names = set(wanted.tolist()), list[str]()
    images = (content for at, content in enumerate(pack.images()) if at in places)
    while batch := list(islice(images, _AT_ONCE)):
        names += concurrently(write, batch)
    return names
