"""The classifier behind an edit, as a model for extraction's actors."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ladder_ray.core.digest import digest
from ladder_ray.discover.edits.edit import Edit
from ladder_ray.models.backbone import Backbone
from ladder_ray.models.running import ImageModel, PixelModel
from ladder_ray.run.runs import RunFolder
from ladder_ray.run.stages import Stage

_BUILT = WeakValueDictionary[str, ImageModel]()  # an actor runs several edits, and needs only one copy of a network


def edit_stage(run: RunFolder) -> Stage[dict[str, Edit]]:
    """The edits that the audit tried, by the id of their cause."""
    return Stage(run.stages, "edits", dict[str, Edit])


@dataclass(frozen=True)
class Edited:
    """An image's vector is its features after the edit, and then its features after the sham."""

    backbone: Backbone
    edit: Edit
    key: str  # of the edit
    add: bool

    @property
    def fingerprint(self) -> str:
        return digest(self.backbone.fingerprint, self.key, self.add)

    def build(self) -> PixelModel:
        return _EditedNetwork(self)


class _EditedNetwork(PixelModel):
    def __init__(self, source: Edited) -> None:
        self._source, key = source, source.backbone.fingerprint
        self._network = _BUILT[key] = _BUILT.get(key) or source.backbone.build()
        self.preprocessing, self.device = self._network.preprocessing, self._network.device

    def of_pixels(self, pixels: Tensor) -> Tensor:
        edit, add = self._source.edit, self._source.add
        both = (torch.stack([edit.repeatably(one, add, sham=sham) for one in pixels.cpu()]) for sham in (False, True))
        inputs = (self.preprocessing.normalise(one.to(self.device), self.device) for one in both)
        return torch.cat([self._network.vectors(one).flatten(1) for one in inputs], 1)
