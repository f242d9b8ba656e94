"""How a file becomes pixels. An audit decides it, and its bundle and every later command decode in the same way."""

from dataclasses import dataclass

FULL_DEPTH = 16


@dataclass(frozen=True)
class Decoding:
    bit_depth: int = FULL_DEPTH  # how many bits of a 16-bit image are in use
    window: tuple[float, float] | None = None  # a DICOM window's centre and width, in place of each file's own
    frame: int | None = None  # which frame of a file that has several
    upright: bool = True  # whether a photo is turned as its EXIF orientation says

    def __post_init__(self) -> None:
        if not 8 <= self.bit_depth <= FULL_DEPTH:
            raise ValueError(f"bit_depth must be from 8 to {FULL_DEPTH}")

    @property
    def key(self) -> object:
        """Its part of a cache's key. Stored features of the usual decoding are keyed by their depth alone."""
        return self.bit_depth if self == Decoding(bit_depth=self.bit_depth) else self


USUAL_DECODING = Decoding()
