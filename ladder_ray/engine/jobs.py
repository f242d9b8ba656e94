"""A job on a cluster, through Ray's `JobSubmissionClient`."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from ladder_ray.core.errors import InputError, LadderError, first_line
from ladder_ray.engine.embedded import environment

_POLL_SECONDS = 1
_REPLY_SECONDS = 120
_PATIENCE_SECONDS = 300  # with a cluster that has stopped answering, as when a tunnel drops


class _SilenceError(LadderError):
    """The cluster did not answer, and may yet."""


class _Client(JobSubmissionClient):
    def _do_request(self, *arguments: Any, **options: Any) -> Any:
        """Ray's client has no setting for a timeout, and would wait for ever."""
        response = super()._do_request(*arguments, timeout=_REPLY_SECONDS, **options)
        if response.status_code >= 500:
            raise OSError(f"status {response.status_code}, {' '.join(response.text.split())[-200:]}")
        return response


class Jobs:
    def __init__(self, address: str) -> None:
        if not re.fullmatch(r"https?://[^/\s@]+(/[^\s?#]*)?", address):
            raise InputError("Give --address the URL of Ray's dashboard, such as http://127.0.0.1:8265.")
        self.address, self._token = address.rstrip("/"), _token()
        # Left to itself, Ray sends a token only under RAY_AUTH_MODE=token, and keeps the first that it reads.
        headers = {"Authorization": f"Bearer {self._token}" if self._token else None}
        # This variable outranks RAY_ADDRESS, which outranks the argument.
        with environment({"RAY_API_SERVER_ADDRESS": self.address}), self._explained():
            self._client = _Client(self.address, headers=headers)

    def submit(self, entrypoint: str) -> str:
        """The job's id."""
        with self._explained():
            return str(self._client.submit_job(entrypoint=entrypoint))

    def follow(self, job_id: str, show: Callable[[str], None]) -> int:
        """Show each line of the log until the job ends, and return its exit status."""
        shown, heard = 0, time.monotonic()
        while True:
            try:
                with self._explained():
                    job, log = self._client.get_job_info(job_id), self._client.get_job_logs(job_id)
            except _SilenceError as error:
                if time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise LadderError(f"{error} The job {job_id} may still be running.") from error
            else:
                ended, heard = job.status.is_terminal(), time.monotonic()
                whole = len(log) if ended else log.rfind("\n") + 1
                for line in log[shown:whole].splitlines():
                    show(line)
                shown = max(shown, whole)
                if ended:
                    return _exit_status(job_id, job)
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError as error:
            fault = "refused the token" if self._token else "asks for a token"
            message = f"The cluster at {self.address} {fault}. Put the cluster's own in $RAY_AUTH_TOKEN."
            raise InputError(message) from error
        except (RuntimeError, ValueError, LookupError, TypeError) as error:  # a 4xx, or a reply of another shape
            raise LadderError(f"{self.address} did not answer as Ray's Jobs API does: {first_line(error)}") from error
        except OSError as error:
            raise _SilenceError(f"Ray did not answer at {self.address}: {first_line(error).rstrip('.')}.") from error


def _exit_status(job_id: str, job: JobDetails) -> int:
    if job.status == JobStatus.SUCCEEDED:
        return 0
    if job.status == JobStatus.FAILED and 0 < (job.driver_exit_code or 0) < 256:
        return job.driver_exit_code or 1
    why = (job.message or "").partition("\n")[0]
    raise LadderError(f"The job {job_id} {'was stopped' if job.status == JobStatus.STOPPED else 'died'}. {why}")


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
