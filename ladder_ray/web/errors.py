"""How a request is refused: with a status, and a JSON body that says why."""

from pydantic import BaseModel


class RequestError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Problem(BaseModel):
    """The body of every answer that is not a 200."""

    error: str
