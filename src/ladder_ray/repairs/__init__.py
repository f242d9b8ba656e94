"""Repairs of the classifier's head. Arrays in, heads out: no Ray and no files."""
