"""Saving a share of the served images for `ladder watch`. Without `serve.save_to`, none is stored."""

import asyncio
import logging
import random
from collections.abc import Sequence
from datetime import UTC, datetime

from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location
from ladder_ray.core.settings import ServeSettings
from ladder_ray.data.images import suffix_of


class Saver:
    def __init__(self, settings: ServeSettings) -> None:
        self._folder = Location.of(settings.save_to) if settings.save_to else None
        self._settings, self._day, self._bytes = settings, "", 0

    async def save(self, files: Sequence[bytes]) -> None:
        """Each day has a folder. A file that cannot be written is logged, and does not fail its request."""
        if self._folder is None:
            return
        if (today := datetime.now(UTC).date().isoformat()) != self._day:
            self._day, self._bytes = today, 0
        for file in (file for file in files if random.random() < self._settings.save_share):
            self._bytes += len(file)
            if self._bytes <= self._settings.save_bytes:
                try:
                    await asyncio.to_thread(_write, self._folder / today, file)
                except OSError as error:
                    logging.getLogger(__name__).warning("An image was not saved: %s", error)


def _write(day: Location, image: bytes) -> None:
    day.make_private_folder()
    (day / (digest(image) + suffix_of(image))).write(image)
