"""What the viewer and the server share: one listener and one token guard."""
