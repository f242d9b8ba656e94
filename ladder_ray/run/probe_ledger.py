"""The phrases that a run has been probed with, since each one counts against the next."""

from ladder_ray.core.digest import digest
from ladder_ray.run.locks import locked
from ladder_ray.run.runs import RunFolder


class ProbeLedger:
    """An audit of another classifier, or of other images, has another `key` and starts a new count."""

    def __init__(self, run: RunFolder, key: str) -> None:
        self._folder = run.stages / "asked" / key

    def number(self, phrase: str) -> int:
        """The phrase's place among the probes, from 1. Asking again changes nothing, so a phrase keeps its place."""
        names = (entry.base_name.partition("-") for entry in self._folder.entries())
        asked = {known: int(number) for number, _, known in names if number.isdigit()}
        return asked.get(digest(phrase.casefold()), len(asked) + 1)

    def record(self, phrase: str) -> int:
        """Count the phrase, and return its place. Two probes at once get different places."""
        with locked(self._folder / "count"):
            number = self.number(phrase)
            (self._folder / f"{number}-{digest(phrase.casefold())}").write(b"")
        return number
