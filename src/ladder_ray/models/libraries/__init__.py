"""A module for each library that a classifier may come from. Each can load one by name, and `build` it again."""
