"""What works from a finished run: `probe`, `keep`, `compare`, `find`, `watch`, `labels` and `predict`."""
