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
from ladder_ray.models.descent import Checkpoints, Schedule
from ladder_ray.models.network import HookedNetwork
from ladder_ray.repairs.backbone.training_loop import Images, train_network
from ladder_ray.repairs.baselines import objectives
from ladder_ray.repairs.baselines.objectives import Annotations, Erm

_DFR_HELD_OUT = 0.2  # the share of images that DFR keeps back for its head (a round number)
_JTT_EPOCHS = 0.2  # JTT's first stage trains for this share of the epochs, so that it still makes errors


@dataclass(frozen=True)
class Baseline:
    title: str
    objective: type[Erm] = Erm
    balance_over: Literal["labels", "attributes", "groups"] | None = None  # what the batches are balanced over
    # What a first stage of ERM is for: finding the errors to upweight, or learning the features, either from all images
    # or with some held out for the head.
    first_stage: Literal["errors", "features", "split features"] | None = None


BASELINES: Mapping[BaselineName, Baseline] = {
    "erm": Baseline("ERM"),
    "group-dro": Baseline("GroupDRO", objectives.GroupDro, "groups"),
    "cvar-dro": Baseline("CVaR-DRO", objectives.Cvar),
    "lff": Baseline("LfF", objectives.Lff),
    "jtt": Baseline("JTT", first_stage="errors"),
    "lisa": Baseline("LISA", objectives.Lisa, "groups"),
    "dfr": Baseline("DFR", balance_over="groups", first_stage="split features"),
    "mixup": Baseline("Mixup", objectives.Mixup),
    "irm": Baseline("IRM", objectives.Irm, "attributes"),
    "mmd": Baseline("MMD", objectives.Mmd, "attributes"),
    "focal": Baseline("focal loss", objectives.Focal),
    "cb-loss": Baseline("class-balanced loss", objectives.EffectiveNumber),
    "ldam": Baseline("LDAM", objectives.Ldam),
    "crt": Baseline("CRT", balance_over="labels", first_stage="features"),
    "reweighted-crt": Baseline("reweighted CRT", objectives.InverseFrequency, first_stage="features"),
}


@dataclass(frozen=True)
class Trainer:
    """Runs the stages of one baseline method."""

    method: BaselineName
    settings: BaselineSettings
    known: Annotations
    schedule: Schedule
    head_only: bool
    familiar: Ints | None = None  # rows that the network has learnt from before

    def fit(
        self, network: HookedNetwork, images: Images, checkpoints: Checkpoints | None, process_group: ProcessGroup
    ) -> None:
        """Train the network in place. With `head_only`, the stage that would learn the features is skipped."""
        baseline, schedule, head_only = BASELINES[self.method], self.schedule, self.head_only
        saved, rows = {} if checkpoints is None else checkpoints.load(), schedule.rows

        def stage(name: str, model: HookedNetwork, objective: type[Erm], plan: Schedule, head_only: bool) -> None:
            built = objective(model.train(not head_only), self.known, plan.rows, self.settings)
            networks = [one for one in built.children() if isinstance(one, HookedNetwork)]
            trained = [value for one in networks for value in (one.head if head_only else one).parameters()]
            own = _StageCheckpoints(name, saved, checkpoints)
            train_network(built, [(trained, 1.0)], plan, images, own, process_group)
            for buffer in model.buffers() if process_group.size > 1 else ():
                torch.distributed.broadcast(buffer, 0)  # each worker has its own batch statistics
            model.eval()

        if baseline.first_stage == "errors":
            brief = _with_epochs(schedule, round(_JTT_EPOCHS * schedule.settings.epochs))
            stage("first", identifier := copy.deepcopy(network), Erm, brief, head_only)
            wrong = self.errors(identifier, images, rows, process_group)
            schedule = replace(schedule, chances=np.where(wrong, self.settings.jtt_weight, 1.0))
        elif baseline.first_stage and not head_only:
            feature_rows, head_rows = self._dfr_split() if baseline.first_stage == "split features" else (rows, rows)
            stage("first", network, Erm, replace(schedule, rows=feature_rows), False)
            epochs = round(schedule.settings.epochs * len(rows) / len(head_rows))  # for about as many steps
            schedule, head_only = replace(_with_epochs(schedule, epochs), rows=head_rows), True
            if len(np.unique(self.known.labels[head_rows])) >= len(network.head.weight):  # else a class loses its row
                for value in network.head.parameters():
                    torch.nn.init.zeros_(value)
        if baseline.balance_over:
            groups = getattr(self.known, baseline.balance_over)[schedule.rows]
            schedule = replace(schedule, chances=1 / np.bincount(groups)[groups])
        stage("last", network, baseline.objective, schedule, head_only)

    @torch.no_grad()
    def errors(self, network: HookedNetwork, images: Images, rows: Ints, process_group: ProcessGroup) -> Floats:
        """Return 1 for each of `rows` that the network misclassifies, and 0 for the others. -> (rows,)"""
        wrong, local = np.zeros(len(rows)), np.arange(len(rows))[process_group.rank :: process_group.size]
        plan = [local[at] for at in chunks(len(local), self.schedule.settings.batch_size)]
        for at, inputs in zip(plan, images.batches((rows[at] for at in plan), network.head.weight.device), strict=True):
            wrong[at] = network(inputs).argmax(1).cpu().numpy() != self.known.labels[rows[at]]
        return process_group.all_reduce(wrong)

    def _dfr_split(self) -> tuple[Ints, Ints]:
        """Return the rows for the features, and the unseen rows for DFR's head. Val stays free for an audit."""
        rows, groups = self.schedule.rows, self.known.groups[self.schedule.rows]
        head_rows = np.ones(len(rows), bool) if self.familiar is None else ~np.isin(rows, self.familiar)
        keys = np.random.default_rng(self.schedule.seed).random(head_rows.sum())
        head_rows[head_rows] = cut(groups[head_rows], None, _DFR_HELD_OUT, keys)
        unsplit = ~np.isin(groups, groups[head_rows])  # a group too small to split serves both stages
        return rows[~head_rows], rows[head_rows | unsplit]


def _with_epochs(schedule: Schedule, epochs: int) -> Schedule:
    return replace(schedule, settings=schedule.settings.model_copy(update={"epochs": max(1, epochs)}))


@dataclass(frozen=True)
class _StageCheckpoints:
    """One stage's part of a checkpoint. Finished stages keep their parts, so a resumed training skips them."""

    name: str
    saved: dict[str, Tensor]
    whole: Checkpoints | None

    def load(self) -> dict[str, Tensor]:
        prefix = f"{self.name}:"
        return {key.removeprefix(prefix): value for key, value in self.saved.items() if key.startswith(prefix)}

    def save(self, tensors: Mapping[str, Tensor]) -> None:
        self.saved.update({f"{self.name}:{key}": value.detach().to("cpu", copy=True) for key, value in tensors.items()})
        if self.whole is not None:
            self.whole.save(self.saved)

    def note(self, done: int, total: int, unit: str = "steps") -> None:
        if self.whole is not None:
            self.whole.note(done, total, unit)
