"""Find, name, prove and repair the slices where an image classifier fails.

The names in `__all__` are the whole public interface. Every submodule is private.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ladder_ray.api import *  # noqa: F403
else:
    from ladder_ray.api import __all__, __dir__, __getattr__  # noqa: F401
