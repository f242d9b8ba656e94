"""Repairs that retrain only the head, on stored features."""
