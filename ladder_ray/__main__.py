"""`python -m ladder_ray` is `ladder`."""

from ladder_ray.cli import main

main()
