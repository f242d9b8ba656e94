"""A module for each library that a classifier may come from."""
