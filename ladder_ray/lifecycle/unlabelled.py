"""Images with no labels, such as a pool or traffic, as a table that extraction can take."""

from collections.abc import Sequence

import numpy as np

from ladder_ray.core.decoding import Decoding
from ladder_ray.core.location import Location
from ladder_ray.data.strings import Strings
from ladder_ray.data.table import Table
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.fingerprints import with_fingerprints


def unlabelled_table(runtime: Runtime, root: Location, paths: Sequence[str], decoding: Decoding) -> Table:
    """Its ids are its paths, and every label is 0."""
    names, rows, cluster = Strings.of(paths), np.arange(len(paths)), runtime.cluster
    table = Table(
        root=root,
        ids=names,
        paths=names,
        fingerprints=names,
        rows=rows,
        ranks=rows,
        labels=0 * rows,
        is_test=rows < 0,
        groups=None,
        group_names=Strings.of([]),
        columns={},
    )
    cluster.require(runtime.out, table.sample_file, runtime.progress)
    executor = runtime.file_executor(len(paths))
    with runtime.progress.stage("fingerprint", "Reading the images"):
        return with_fingerprints(table, runtime.out.stages, executor, decoding)
