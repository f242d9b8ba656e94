"""`ladder view`: a page for exploring a run, and the server behind it."""
