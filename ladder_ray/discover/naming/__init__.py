"""Choosing words for a slice, and testing that they are true of it."""
