"""The fifteen baseline methods: for each an objective, a way to draw batches, and the order of its stages."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ladder_ray.core.arrays import Floats, Ints, chunks
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.core.settings import BaselineName, BaselineSettings
from ladder_ray.core.splits import cut
from ladder_ray.models.network import HookedNetwork
from ladder_ray.repairs.backbone.training_loop import Checkpoints, Images, Schedule, train_network
from ladder_ray.repairs.baselines import objectives
from ladder_ray.repairs.baselines.objectives import Annotations, Erm

_KEPT_BACK = 0.2
_JTT_EPOCHS = 0.2  # of the whole training's


@dataclass(frozen=True)
class Baseline:
    title: str
    objective: type[Erm] = Erm
    evenly: Literal["labels", "attributes", "groups"] | None = None  # what batches are drawn evenly over
    # What ERM does first: find the errors to draw more often, or teach the layers below the head, from all of the
    # images or with some kept back for the head.
    first: Literal["errors", "features", "features apart"] | None = None


BASELINES: Mapping[BaselineName, Baseline] = {
    "erm": Baseline("ERM"),
    "group-dro": Baseline("GroupDRO", objectives.GroupDro, "groups"),
    "cvar-dro": Baseline("CVaR-DRO", objectives.Cvar),
    "lff": Baseline("LfF", objectives.Lff),
    "jtt": Baseline("JTT", first="errors"),
    "lisa": Baseline("LISA", objectives.Lisa, "groups"),
    "dfr": Baseline("DFR", evenly="groups", first="features apart"),
    "mixup": Baseline("Mixup", objectives.Mixup),
    "irm": Baseline("IRM", objectives.Irm, "attributes"),
    "mmd": Baseline("MMD", objectives.Mmd, "attributes"),
    "focal": Baseline("focal loss", objectives.Focal),
    "cb-loss": Baseline("class-balanced loss", objectives.EffectiveNumber),
    "ldam": Baseline("LDAM", objectives.Ldam),
    "crt": Baseline("CRT", evenly="labels", first="features"),
    "reweighted-crt": Baseline("reweighted CRT", objectives.InverseFrequency, first="features"),
}


def even_chances(kinds: Ints) -> Floats:
    """(n,) -> (n,), alike in sum for every kind"""
    return 1 / np.bincount(kinds)[kinds]


@dataclass(frozen=True)
class Trainer:
    """One training by one method."""

    method: BaselineName
    settings: BaselineSettings
    known: Annotations
    schedule: Schedule
    head_only: bool
    familiar: Ints | None = None  # rows that the network has learnt from before

    def fit(
        self, network: HookedNetwork, images: Images, checkpoints: Checkpoints, process_group: ProcessGroup
    ) -> None:
        """In place. With the head alone, the features are given, and the stage that would learn them is skipped."""
        baseline, schedule, head_only = BASELINES[self.method], self.schedule, self.head_only
        saved, rows = checkpoints.load(), schedule.rows

        def stage(name: str, taught: HookedNetwork, objective: type[Erm], plan: Schedule, head_only: bool) -> None:
            built = objective(taught.train(not head_only), self.known, plan.rows, self.settings)
            networks = [one for one in built.children() if isinstance(one, HookedNetwork)]
            trained = [value for one in networks for value in (one.head if head_only else one).parameters()]
            train_network(
                built, [(trained, 1.0)], plan, images, _StageCheckpoints(name, saved, checkpoints), process_group
            )
            for buffer in taught.buffers() if process_group.size > 1 else ():
                torch.distributed.broadcast(buffer, 0)  # each worker has its own batch statistics
            taught.eval()

        if baseline.first == "errors":
            brief = _lasting(schedule, round(_JTT_EPOCHS * schedule.settings.epochs))
            stage("first", scout := copy.deepcopy(network), Erm, brief, head_only)
            wrong = self.errors(scout, images, rows, process_group)
            schedule = replace(schedule, chances=np.where(wrong, self.settings.jtt_weight, 1.0))
        elif baseline.first and not head_only:
            early, late = self._apart() if baseline.first == "features apart" else (rows, rows)
            stage("first", network, Erm, replace(schedule, rows=early), False)
            epochs = round(schedule.settings.epochs * len(rows) / len(late))  # for about as many steps
            schedule, head_only = replace(_lasting(schedule, epochs), rows=late), True
            if len(np.unique(self.known.labels[late])) >= len(network.head.weight):  # or old rows would be off scale
                for value in network.head.parameters():
                    torch.nn.init.zeros_(value)
        if baseline.evenly:
            schedule = replace(schedule, chances=even_chances(getattr(self.known, baseline.evenly)[schedule.rows]))
        stage("last", network, baseline.objective, schedule, head_only)

    @torch.no_grad()
    def errors(self, network: HookedNetwork, images: Images, rows: Ints, process_group: ProcessGroup) -> Floats:
        """1 for each of `rows` that the network gets wrong."""
        wrong, mine = np.zeros(len(rows)), np.arange(len(rows))[process_group.rank :: process_group.size]
        plan = [mine[at] for at in chunks(len(mine), self.schedule.settings.batch_size)]
        for at, inputs in zip(plan, images.batches((rows[at] for at in plan), network.head.weight.device), strict=True):
            wrong[at] = network(inputs).argmax(1).cpu().numpy() != self.known.labels[rows[at]]
        return process_group.all_reduce(wrong)

    def _apart(self) -> tuple[Ints, Ints]:
        """DFR's head must learn from images that the features have not. Val is left for an audit."""
        rows, groups = self.schedule.rows, self.known.groups[self.schedule.rows]
        late = np.ones(len(rows), bool) if self.familiar is None else ~np.isin(rows, self.familiar)
        late[late] = cut(groups[late], None, _KEPT_BACK, np.random.default_rng(self.schedule.seed).random(late.sum()))
        lacking = ~np.isin(groups, groups[late])  # a group too small to part serves both stages
        return rows[~late], rows[late | lacking]


def _lasting(schedule: Schedule, epochs: int) -> Schedule:
    return replace(schedule, settings=schedule.settings.model_copy(update={"epochs": max(1, epochs)}))


@dataclass(frozen=True)
class _StageCheckpoints:
    """One stage's part of a checkpoint. The finished stages' parts are kept, so a resumed training passes them by."""

    name: str
    saved: dict[str, Tensor]
    whole: Checkpoints

    def load(self) -> dict[str, Tensor]:
        prefix = f"{self.name}:"
        return {key.removeprefix(prefix): value for key, value in self.saved.items() if key.startswith(prefix)}

    def save(self, tensors: Mapping[str, Tensor]) -> None:
        self.saved.update({f"{self.name}:{key}": value.detach().to("cpu", copy=True) for key, value in tensors.items()})
        self.whole.save(self.saved)

    def note(self, done: int, total: int) -> None:
        self.whole.note(done, total)
