"""The viewer's HTTP application: its page, its routes and its guards."""

from importlib.resources import files

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles

from ladder_ray.core.errors import InputError, LadderError, first_line
from ladder_ray.run.review import ConflictError
from ladder_ray.viewer import browsing, reviewing
from ladder_ray.viewer.headers import PrivateHeaders
from ladder_ray.viewer.workspace import Workspace
from ladder_ray.web.access import Access
from ladder_ray.web.errors import RequestError
from ladder_ray.web.guard import Guard, refusal, refuse_in_json

_PUBLIC = r"/|/[a-z]+\.(css|js)"  # the page holds nothing of the run, and asks for the token itself
_MOST_BYTES = 64_000


def viewer(workspace: Workspace, access: Access) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.workspace = workspace
    app.include_router(browsing.router)
    app.include_router(reviewing.router)

    @app.get("/theme.css")
    def theme() -> Response:
        """The report's own."""
        return Response((files("ladder_ray.report") / "templates/theme.css").read_bytes(), media_type="text/css")

    app.mount("/", StaticFiles(packages=[(__package__, "static")], html=True))
    app.add_middleware(Guard, access, _PUBLIC, _MOST_BYTES)
    app.add_middleware(PrivateHeaders)
    refuse_in_json(app)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return refusal(RequestError(400, f'The request has a bad "{first["loc"][-1]}". {first["msg"]}.'))

    @app.exception_handler(LadderError)
    async def refused(_: Request, error: LadderError) -> Response:
        status = 409 if isinstance(error, ConflictError) else 400 if isinstance(error, InputError) else 500
        return refusal(RequestError(status, str(error)))

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        return refusal(RequestError(500, f"The viewer failed with {type(error).__name__}: {first_line(error)}"))

    return app
