"""The phrases that a run has been probed with, since each one counts against the next."""

from ladder_ray.core.digest import digest
from ladder_ray.store.runs import RunFolder


class ProbeLedger:
    """An audit of another classifier, or of other images, has another `key` and starts a new count."""

    def __init__(self, run: RunFolder, key: str) -> None:
        self._folder = run.stages / "asked" / key

    def number(self, phrase: str) -> int:
        """The phrase's place among the probes, from 1. Asking again changes nothing, so a phrase keeps its place."""
        names = (one.base_name.partition("-") for one in self._folder.entries())
        asked = {known: int(number) for number, _, known in names if number.isdigit()}
        return asked.get(digest(phrase.casefold()), len(asked) + 1)

    def record(self, phrase: str, number: int) -> None:
        """Each has an empty file of its own, so that two probes at once cannot lose one another's record."""
        (self._folder / f"{number}-{digest(phrase.casefold())}").write(b"")
