"""What is kept: the run folder, its stage cache, and the bundle."""
