"""Training an image-text encoder on pairs of image and report: arrays and modules in, results out."""
