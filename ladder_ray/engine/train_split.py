"""Images beyond those of val and test, such as train's, made ready to be read."""

from ladder_ray.core.decoding import Decoding
from ladder_ray.data.table import Table
from ladder_ray.engine.runtime import Runtime
from ladder_ray.run.fingerprints import with_fingerprints
from ladder_ray.run.unpack import unpack


def with_files(runtime: Runtime, train: Table, decoding: Decoding) -> Table:
    """With a file and a fingerprint for each image."""
    train = unpack(train, runtime.out.stages, runtime.progress)
    with runtime.progress.stage("fingerprint-train", "Reading the image files"):
        return with_fingerprints(train, runtime.out.stages, runtime.file_executor(len(train)), decoding)
