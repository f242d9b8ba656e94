"""What `ladder train` made."""

from ladder_ray.store.findings import Record


class Trained(Record):
    path: str
    classes: tuple[str, ...]
    images: int
    val_images: int
    val_accuracy: float | None
    unreadable: tuple[str, ...]
