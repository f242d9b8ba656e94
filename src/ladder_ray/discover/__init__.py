"""Finding slices, naming them and proving them. Arrays in, records out: no Ray and no files."""
