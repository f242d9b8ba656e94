"""The stages of an audit. `audit.py` runs them in order, and `records.py` holds what they hand on."""
