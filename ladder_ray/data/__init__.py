"""Tables, splits, images and corpora: what the user brings, read and checked."""
