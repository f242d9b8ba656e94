"""`ladder serve`: a bundle behind HTTP, on this machine or as a Ray Serve application."""

from collections.abc import Mapping
from typing import Any

from ladder_ray.commands.arguments import Overrides, Place, progress_for
from ladder_ray.commands.run import Run, run_folder
from ladder_ray.core.config import load_settings
from ladder_ray.core.errors import InputError
from ladder_ray.serving.server import start
from ladder_ray.web.access import Access
from ladder_ray.web.server import Server


def serve(
    bundle: Place | Run,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    no_auth: bool = False,
    config: Place | None = None,
    settings: Overrides = None,
    progress: bool = True,
) -> Server:
    """Serve a bundle over HTTP from this machine. It returns once the server answers."""
    return start(run_folder(bundle).root, host, port, no_auth, load_settings(config, settings), progress_for(progress))


def serve_app(arguments: Mapping[str, object]) -> Any:
    """The Ray Serve application for a cluster. `arguments` hold `bundle`, and may hold `settings` and `no_auth`."""
    bundle, settings = arguments.get("bundle"), arguments.get("settings") or {}
    no_auth = arguments.get("no_auth", False)
    unknown = set(arguments) - {"bundle", "settings", "no_auth"}
    if unknown or not (isinstance(bundle, Place | Run) and isinstance(settings, Mapping) and isinstance(no_auth, bool)):
        raise InputError("serve_app takes bundle (a path or a URI), settings (a mapping) and no_auth (true or false).")
    from ladder_ray.serving.app import cluster_application

    return cluster_application(run_folder(bundle).root, load_settings(None, settings), Access.from_environment(no_auth))
