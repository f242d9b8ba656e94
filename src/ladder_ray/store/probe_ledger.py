"""The phrases that a run has been probed with, since each one counts against the next."""

from ladder_ray.core.digest import digest
from ladder_ray.store.runs import RunFolder


def probe_number(run: RunFolder, phrase: str) -> int:
    """The phrase's place among the run's probes, from 1. Asking again changes nothing, so a phrase keeps its place."""
    folder, key = run.stages / "asked", digest(phrase.casefold())
    asked = {
        name.partition("-")[2]: int(name.partition("-")[0])
        for name in (one.base_name for one in folder.entries())
        if name[:1].isdigit()
    }
    return asked.get(key, len(asked) + 1)


def record_probe(run: RunFolder, phrase: str, number: int) -> None:
    """Each has an empty file of its own, so that two probes at once cannot lose one another's record."""
    (run.stages / "asked" / f"{number}-{digest(phrase.casefold())}").write(b"")
