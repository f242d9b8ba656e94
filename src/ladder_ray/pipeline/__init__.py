"""The stages in order. This is where methods meet files, models and Ray."""
