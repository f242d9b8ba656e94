"""A job on a cluster, through the REST form of the Ray Jobs API.

Ray's own client waits without limit, and lets RAY_ADDRESS override the address that it is given.
"""

import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from ladder_ray.core.errors import InputError, LadderError, first_line

_POLL_SECONDS = 1
_PATIENCE_SECONDS = 300  # with a cluster that has stopped answering, as when a tunnel drops
M = TypeVar("M", bound=BaseModel)


class _Submitted(BaseModel):
    submission_id: str


class _Job(BaseModel):
    status: str
    message: str | None = None
    driver_exit_code: int | None = None


class _Log(BaseModel):
    logs: str


class _SilenceError(LadderError):
    """The cluster did not answer, and may yet."""


class Jobs:
    def __init__(self, address: str) -> None:
        if not re.fullmatch(r"https?://[^/\s@]+(/[^\s?#]*)?", address):
            raise InputError("Give --address the URL of Ray's dashboard, such as http://127.0.0.1:8265.")
        self.address, token = address.rstrip("/"), _token()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def submit(self, entrypoint: str) -> str:
        """The job's id."""
        return self._ask(_Submitted, "", {"entrypoint": entrypoint}).submission_id

    def follow(self, job_id: str, show: Callable[[str], None]) -> int:
        """Show each line of the log until the job ends, and return its exit status."""
        shown, heard = 0, time.monotonic()
        while True:
            try:
                job = self._ask(_Job, job_id)
                log = self._ask(_Log, f"{job_id}/logs").logs
            except _SilenceError as error:
                if time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise LadderError(f"{error} The job {job_id} may still be running.") from error
            else:
                ended, heard = job.status in ("SUCCEEDED", "FAILED", "STOPPED"), time.monotonic()
                whole = len(log) if ended else log.rfind("\n") + 1
                for line in log[shown:whole].splitlines():
                    show(line)
                shown = max(shown, whole)
                if ended:
                    return _exit_status(job_id, job)
            time.sleep(_POLL_SECONDS)

    def _ask(self, reply: type[M], path: str, body: dict[str, str] | None = None) -> M:
        url = f"{self.address}/api/jobs/{path}"
        try:
            response = httpx.request("POST" if body else "GET", url, json=body, headers=self._headers, timeout=120)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise _SilenceError(f"Ray did not answer at {self.address}: {first_line(error)}.") from error
        if response.status_code in (401, 403):
            fault = "refused the token" if self._headers else "asks for a token"
            raise InputError(f"The cluster at {self.address} {fault}. Put the cluster's own in $RAY_AUTH_TOKEN.")
        try:
            return reply.model_validate_json(response.raise_for_status().content)
        except (httpx.HTTPStatusError, ValidationError) as error:
            kind, said = _SilenceError if response.is_server_error else LadderError, " ".join(response.text.split())
            raise kind(
                f"{url} did not answer as Ray's Jobs API does ({response.status_code}): {said[-200:]}"
            ) from error


def _exit_status(job_id: str, job: _Job) -> int:
    if job.status == "SUCCEEDED":
        return 0
    if job.status == "FAILED" and 0 < (job.driver_exit_code or 0) < 256:
        return job.driver_exit_code or 1
    why = (job.message or "").partition("\n")[0]
    raise LadderError(f"The job {job_id} {'was stopped' if job.status == 'STOPPED' else 'died'}. {why}")


def _token() -> str:
    """From where Ray looks for it."""
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    token, file = os.environ.get("RAY_AUTH_TOKEN"), Path(named or "~/.ray/auth_token").expanduser()
    if not token and named and not file.is_file():
        raise InputError(f"$RAY_AUTH_TOKEN_PATH names {file}, which does not exist.")
    token = (token or (file.read_text("utf-8-sig", "replace") if file.is_file() else "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("Ray's token holds characters that an HTTP header cannot carry.")
    return token
