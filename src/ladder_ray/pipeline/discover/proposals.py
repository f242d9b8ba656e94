"""The candidates from language and from measurements or, if the user chose one, from a baseline finder."""

from dataclasses import replace
from itertools import chain

from ladder_ray.core.examples import Sample
from ladder_ray.core.settings import Settings
from ladder_ray.core.slices import Proposals
from ladder_ray.discover.baselines import find_slices
from ladder_ray.discover.baselines.keywords import bias_to_text
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.discover.naming.subgroups import name_subgroups
from ladder_ray.discover.projection import Projection
from ladder_ray.discover.propose import propose
from ladder_ray.discover.propose.from_language import propose_from_language
from ladder_ray.engine.feature_set import StoredHalf
from ladder_ray.engine.language import CachedLanguageModel
from ladder_ray.engine.runtime import Runtime
from ladder_ray.store.stages import Stage


def propose_slices(
    runtime: Runtime,
    key: str,
    half: StoredHalf,
    sample: Sample,
    projection: Projection | None,
    phrases: PhraseBank | None,
    llm: CachedLanguageModel | None,
    settings: Settings,
) -> Proposals:
    """`half` is the proposing half, and `sample` is of it. `key` covers all the inputs but the corpus's captions."""
    chosen = settings.discover

    def by_ladder() -> Proposals:
        found = Proposals()
        if phrases and projection:
            found = propose_from_language(half.labels, sample, projection, phrases, llm, chosen, runtime.progress)
        return replace(found, candidates=propose(half, found.candidates, chosen))

    def by_baseline() -> Proposals:
        if chosen.finder == "b2t" and phrases and projection:  # the settings refuse it without an encoder
            found = [bias_to_text(half.of(label), sample, projection, phrases, chosen) for label in half.labels]
        else:
            unnamed = find_slices(half, half.features.head, chosen, settings.seed).items()
            found = [name_subgroups(some, label, sample, phrases) if phrases else some for label, some in unnamed]
        return Proposals(tuple(chain.from_iterable(found)))

    with runtime.progress.stage("propose", "Proposing slices"):
        corpus = phrases and [one.phrase for one in phrases.corpus]
        stage = Stage(runtime.out.stages, "proposals", Proposals, key, corpus)
        proposals = stage.load_or(by_ladder if chosen.finder == "ladder" else by_baseline)
        if llm:
            llm.release()
    return proposals
