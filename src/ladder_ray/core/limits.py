"""Limits on what one image may be."""

MAX_PIXELS = 150_000_000
MAX_ASPECT = 200  # resizing by the short side would make a thinner image enormous
