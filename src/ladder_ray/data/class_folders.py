"""Labels and splits from the folders that images are in: `cat/1.jpg`, or `val/cat/1.jpg`."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

from ladder_ray.core.errors import InputError
from ladder_ray.data.cells import fold
from ladder_ray.data.listing import SPLITS, LeftOut
from ladder_ray.data.sheet import Sheet


def labelled_by_folders(root: str, files: Sequence[str]) -> tuple[Sheet, list[LeftOut]]:
    """A row for each image that has a label, and the others."""
    paths = [name.split("/") for name in files]
    tops = {parts[0] for parts in paths if len(parts) > 1}
    splits = {top for top in tops if fold(top) in SPLITS}
    depth = 2 if splits and (splits == tops or len(splits) > 1) else 1  # one class may be called "train"
    classes = defaultdict[str, set[str]](set)
    for parts in paths:
        if depth == 2 and len(parts) > 2:
            classes[parts[0]].add(parts[1])
    # torchvision reads only class folders, so people put a test set without labels into one, such as test/unknown/.
    known = {name for top, names in classes.items() if len(names) > 1 and top in splits for name in names}
    pooled = {top for top, names in classes.items() if len(names) == 1 and known and not names & known}
    pooled = {top for top in pooled if SPLITS.get(fold(top)) == "test"}
    rows, left_out = list[list[str]](), list[LeftOut]()
    for name, parts in zip(files, paths, strict=True):
        if len(parts) <= depth or parts[0] in pooled:
            left_out.append(LeftOut(name, "They are in no class's folder, so they have no label"))
        elif depth == 2 and parts[0] not in splits:
            left_out.append(LeftOut(name, "They are in no split's folder"))
        else:
            rows.append([name, *reversed(parts[:depth])])
    if not rows:
        raise InputError(
            f"{posixpath.join(root, files[0])} is in no class's folder. Move it into one, or give a table as DATA."
        )
    header = ("file_name", "label", "split")[: depth + 1]
    return Sheet.of(root, header, rows, lambda row: posixpath.join(root, rows[row][0])), left_out
