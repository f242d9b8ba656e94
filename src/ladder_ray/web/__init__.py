"""What answers over HTTP, behind one listener and one token guard."""
