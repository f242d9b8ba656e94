"""The methods of `compare`, `find`, `watch` and `labels`: arrays in, results out."""
