"""The published methods that Ladder's own repairs are compared with."""
