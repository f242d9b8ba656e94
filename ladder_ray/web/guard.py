"""What every request passes before its route: its site, the token, the limit on bytes, and the count."""

import asyncio
import re
import time
from collections.abc import Callable

from fastapi import FastAPI, Request, Response
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ladder_ray.web.access import Access
from ladder_ray.web.errors import RequestError
from ladder_ray.web.listener import REQUEST_SECONDS

_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def refusal(error: RequestError) -> JSONResponse:
    return JSONResponse({"error": str(error)}, error.status, _ADVICE.get(error.status))


def refuse_in_json(app: FastAPI) -> None:
    @app.exception_handler(RequestError)
    async def refused(_: Request, error: RequestError) -> Response:
        return refusal(error)

    @app.exception_handler(HTTPException)
    async def not_understood(_: Request, error: HTTPException) -> Response:
        response = refusal(RequestError(error.status_code, error.detail))
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(ClientDisconnect)
    async def abandoned(*_: object) -> Response:
        return refusal(RequestError(400, "The caller left before the body was whole."))


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        public: str,
        max_bytes: int,
        count: Callable[[str, int, float], None] = lambda *_: None,
    ) -> None:
        """Paths that match `public` need no token. `count` is told the route, status and seconds of each request."""
        self._public = re.compile(public)
        self._app, self._access, self._max_bytes, self._count = app, access, max_bytes, count

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, received = time.monotonic(), 0

        async def limited() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout(start + REQUEST_SECONDS - time.monotonic()):
                    message = await receive()
            except TimeoutError as error:
                raise RequestError(408, f"The body took over {REQUEST_SECONDS} seconds to arrive.") from error
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "none")  # its template: callers cannot invent labels
                self._count(route, message["status"], time.monotonic() - start)
            await send(message)

        try:
            self._check(scope)
        except RequestError as error:
            return await refusal(error)(scope, receive, counted)
        return await self._app(scope, limited, counted)

    def _check(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        self._access.check_site(headers)
        if not self._public.fullmatch(scope["path"].removeprefix(scope.get("root_path", ""))):
            self._access.check(scope["server"][0], headers.get("authorization", ""))
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise RequestError(415, "The body is compressed. Send it as it is: an image is compressed already.")
        self._check_size(int(headers.get("content-length", 0)))

    def _check_size(self, size: int) -> None:
        if size > (limit := self._max_bytes):
            raise RequestError(413, f"The body is over the limit of {limit:,} bytes.")
