"""The names of a classifier's classes, and the aliases that a table may use for them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.settings import ModelSettings

UNNAMED = ("negative", "positive")


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    aliases: Mapping[str, int] = field(default_factory=dict)
    finding: str | None = None  # if a single logit is audited, the name of its positive (second) class
    outputs: tuple[str, ...] = ()  # in that case, the names of all the model's outputs
    output: int | None = None  # in that case, the index of the audited output
    among_others: bool = False  # whether the run audits the other outputs too

    @classmethod
    def numbered(cls, count: int) -> Self:
        return cls(tuple(map(str, range(count))))

    @classmethod
    def listed(cls, names: Sequence[str], aliases: Mapping[str, int] | None = None) -> Self:
        """From a name for each output. One that is blank or repeated is told from the others by its index."""
        repeats = Counter(names)
        distinct = (name if repeats[name] == 1 else f"{name} ({at})" for at, name in enumerate(names))
        named = (
            own if name.strip() else _by_index(at) for at, (name, own) in enumerate(zip(names, distinct, strict=True))
        )
        return cls(tuple(named), aliases or {})

    @classmethod
    def described(cls, labels: Sequence[str], descriptions: Sequence[str]) -> Self:
        """Name the classes from labels such as "n01443537" and descriptions such as "goldfish, Carassius auratus"."""
        words = [description.split(",")[0] for description in descriptions]
        repeats, pairs = Counter(words), list(zip(words, labels, strict=True))
        names = tuple(word if repeats[word] == 1 else f"{word} ({label})" for word, label in pairs)
        whole = {one: at for at, one in enumerate(descriptions) if descriptions.count(one) == 1}
        return cls(names, whole | {label: at for at, label in enumerate(labels)})

    @property
    def are_named(self) -> bool:
        return self.names != UNNAMED and self.names != Classes.numbered(len(self.names)).names


def audited_classes(outputs: Classes, settings: ModelSettings) -> tuple[Classes, int | None]:
    """Return the classes to audit, given the model's outputs, and the output's index if a single logit is audited."""
    count, stated = len(outputs.names), settings.classes
    if count == 1 and len(stated) == 2:
        both = Classes.listed(stated).names
        return Classes(both, {}, both[1], both[1:], 0), 0
    if stated and len(stated) != count:
        raise InputError(f"model.classes has {len(stated):,} names, and the model has {count:,} outputs.")
    outputs = Classes.listed(stated or outputs.names, outputs.aliases)
    if settings.output is None and count > 1:
        return outputs, None
    places = {str(at): at for at in range(count)} | {name.casefold(): at for at, name in enumerate(outputs.names)}
    output = 0 if settings.output is None else places.get(settings.output.casefold())
    if output is None:
        raise InputError(f'model.output: "{settings.output}" is not one of the outputs ({some(outputs.names)}).')
    name = outputs.names[output]
    names = (f"non-{name}", name) if outputs.are_named else UNNAMED
    return Classes(names, {}, names[1], outputs.names, output), output


def output_classes(outputs: Classes) -> list[Classes]:
    """Return the two classes of each output of a multi-label model. Beside named ones, a nameless one is untrained."""
    names = outputs.names if outputs.are_named else tuple(map(_by_index, range(len(outputs.names))))
    trained = {at: name for at, name in enumerate(names) if name != _by_index(at)} or dict(enumerate(names))
    several = len(trained) > 1
    return [Classes((f"non-{name}", name), {}, name, names, at, among_others=several) for at, name in trained.items()]


def _by_index(output: int) -> str:
    return f"output {output}"


def threshold_of(output: int | None, count: int, settings: ModelSettings) -> float | None:
    """Return the threshold that the user set for this one of the model's `count` outputs."""
    if not settings.thresholds or output is None:
        return settings.threshold
    if len(settings.thresholds) != count:
        raise InputError(f"model.thresholds has {len(settings.thresholds):,} values, and the model {count:,} outputs.")
    return settings.thresholds[output]
