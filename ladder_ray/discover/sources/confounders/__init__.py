"""Confounders: groups of images that differ in how they were taken or marked, and that tell the class."""
