"""The public interface. Each name is imported on first use, so that `ladder --help` and Ray's workers start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ladder_ray.commands.audit import audit
    from ladder_ray.commands.check import check
    from ladder_ray.commands.compare import compare
    from ladder_ray.commands.copies import copies
    from ladder_ray.commands.demo import demo
    from ladder_ray.commands.errors import errors
    from ladder_ray.commands.evaluate import evaluate
    from ladder_ray.commands.export import export
    from ladder_ray.commands.find import find
    from ladder_ray.commands.keep import keep
    from ladder_ray.commands.labels import labels
    from ladder_ray.commands.predict import predict
    from ladder_ray.commands.probe import probe
    from ladder_ray.commands.repair import repair
    from ladder_ray.commands.run import Run
    from ladder_ray.commands.serve import serve, serve_app
    from ladder_ray.commands.stress import stress
    from ladder_ray.commands.submit import submit
    from ladder_ray.commands.train import train
    from ladder_ray.commands.train_encoder import train_encoder
    from ladder_ray.commands.view import view
    from ladder_ray.commands.watch import watch
    from ladder_ray.core.errors import InputError, LadderError
    from ladder_ray.web.server import Server

__all__ = [
    "InputError",
    "LadderError",
    "Run",
    "Server",
    "audit",
    "check",
    "compare",
    "copies",
    "demo",
    "errors",
    "evaluate",
    "export",
    "find",
    "keep",
    "labels",
    "predict",
    "probe",
    "repair",
    "serve",
    "serve_app",
    "stress",
    "submit",
    "train",
    "train_encoder",
    "view",
    "watch",
]
_MODULES = {  # a command is in the module of its own name
    "InputError": "core.errors",
    "LadderError": "core.errors",
    "Run": "commands.run",
    "Server": "web.server",
    "serve_app": "commands.serve",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'ladder_ray' has no attribute {name!r}")
    module = _MODULES.get(name, f"commands.{name}")
    return getattr(import_module(f"ladder_ray.{module}"), name)


def __dir__() -> list[str]:
    return __all__
