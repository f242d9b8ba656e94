"""How a file becomes pixels. An audit decides it, and its bundle and every later command decode in the same way."""

from dataclasses import dataclass

FULL_DEPTH = 16
REVISION = 1  # raise it when a DICOM file, a 16-bit image or a file of several frames gives other pixels


@dataclass(frozen=True)
class Decoding:
    bit_depth: int = FULL_DEPTH  # how many bits of a 16-bit image are in use
    window: tuple[float, float] | None = None  # a DICOM window's centre and width, in place of each file's own
    frame: int | None = None  # which frame of a file that has several
    upright: bool = True  # whether a photo is turned as its EXIF orientation says
    channels: int = 3  # or 4, for a model that takes near infrared or alpha too
    revision: int = 0  # `REVISION`, if the data has such files, so that the features of all other data stay valid

    def __post_init__(self) -> None:
        if not 8 <= self.bit_depth <= FULL_DEPTH:
            raise ValueError(f"bit_depth must be from 8 to {FULL_DEPTH}")
        if self.channels not in (3, 4) or (self.frame or 0) < 0 or (self.window and not self.window[1] >= 1):
            raise ValueError("channels must be 3 or 4, frame at least 0, and a window at least 1 wide")

    def frame_among(self, frames: int) -> int:
        """Which frame to read of a file that has so many."""
        if frames == 1:
            return 0
        if self.frame is None:
            raise ValueError(f"it has {frames:,} frames; audit with data.frame set to the one that the model sees")
        if self.frame >= frames:
            raise ValueError(f"it has {frames:,} frames, so none is number {self.frame}, counting from 0")
        return self.frame

    @property
    def key(self) -> object:
        """Its part of a cache's key. Stored features of the usual decoding are keyed by their depth alone."""
        return self.bit_depth if self == Decoding(bit_depth=self.bit_depth) else self


USUAL_DECODING = Decoding()
