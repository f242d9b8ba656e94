"""What `ladder train` made."""

from ladder_ray.store.findings import Record, Skipped


class Trained(Record):
    path: str
    classes: tuple[str, ...]
    images: int
    val_images: int
    val_accuracy: float | None
    unreadable: tuple[str, ...]
    skipped: tuple[Skipped, ...] = ()
