"""Adaptive subgroups: each class decomposed without words, and then explained by a VLM."""
