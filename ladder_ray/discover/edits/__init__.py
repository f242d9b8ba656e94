"""Editing an attribute into and out of images, to see whether the classifier uses it, and to train it out."""
