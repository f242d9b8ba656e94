"""Find, name, prove and repair the slices where an image classifier fails.

The names in `__all__` are the whole public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ladder_ray.api import (
        Run,
        Server,
        audit,
        check,
        demo,
        errors,
        evaluate,
        export,
        predict,
        probe,
        repair,
        serve,
        serve_app,
        submit,
        train,
    )
    from ladder_ray.core.errors import InputError, LadderError

__all__ = [
    "InputError",
    "LadderError",
    "Run",
    "Server",
    "audit",
    "check",
    "demo",
    "errors",
    "evaluate",
    "export",
    "predict",
    "probe",
    "repair",
    "serve",
    "serve_app",
    "submit",
    "train",
]


def __getattr__(name: str) -> object:
    """Imported on first use, so that `ladder --help` and Ray's workers do not pay for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("ladder_ray.core.errors" if name.endswith("Error") else "ladder_ray.api"), name)


def __dir__() -> list[str]:
    return __all__
