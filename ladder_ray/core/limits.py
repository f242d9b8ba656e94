"""Limits on what one image may be."""

MAX_PIXELS = 150_000_000  # a larger image would take over 450 MB once it is decoded
MAX_ASPECT = 200  # resizing by the short side would make a thinner image enormous
