"""Train an image-text encoder on pairs of image and report into a folder, for `ladder train-encoder`."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ladder_ray.core.arrays import Ints
from ladder_ray.core.concepts import contrasts, measure_concepts
from ladder_ray.core.devices import keeping_to
from ladder_ray.core.errors import InputError
from ladder_ray.core.progress import Progress
from ladder_ray.core.protocols import ProcessGroup, serial_map
from ladder_ray.core.settings import EncoderSettings, Settings
from ladder_ray.core.splits import connected, cut, random_keys
from ladder_ray.core.user_key import key_id
from ladder_ray.data.reading import Data
from ladder_ray.data.reports import Report, common_concepts, mentioned
from ladder_ray.data.table import Table
from ladder_ray.engine.encoder import encoder_source
from ladder_ray.engine.hardware import usable_memory
from ladder_ray.engine.network_jobs import ImageFiles
from ladder_ray.engine.runtime import Runtime
from ladder_ray.engine.worker_check import model_places
from ladder_ray.models.descent import Checkpoints
from ladder_ray.models.encoder import Encoder, EncoderSource, OpenClipEncoder
from ladder_ray.models.joined_encoder import JoinedSource
from ladder_ray.models.loading import anchored
from ladder_ray.run.checkpoints import CheckpointFile
from ladder_ray.run.command_results import TrainedEncoder
from ladder_ray.run.encoders import MISSING_KEY, RECORD, EncoderFolder, EncoderRecord, patient_hashes, record_of_encoder
from ladder_ray.run.findings import counted_by_reason
from ladder_ray.run.fingerprints import with_fingerprints
from ladder_ray.run.stages import Stage
from ladder_ray.run.unpack import unpack
from ladder_ray.training.recipe import Recipe
from ladder_ray.training.retrieval import gain, placements, retrieval
from ladder_ray.training.trainer import Adapted, Pairs, Result, Trainer

_FEWEST_HELD_OUT, _MOST_HELD_OUT = 10, 5000  # patients, to measure anything on; images, which bounds each epoch's test
_CACHE_SHARE = 0.25  # of the memory that a machine or its container allows
Source = EncoderSource | JoinedSource


@dataclass(frozen=True)
class _Job:
    source: Source
    pairs: Pairs
    images: ImageFiles
    recipe: Recipe
    seed: int
    checkpoints: Checkpoints

    def __call__(self, process_group: ProcessGroup) -> Result:
        trainer = Trainer(self.source.build(), self.pairs, self.images, self.recipe, self.seed, process_group)
        return trainer.fit(self.checkpoints, _CACHE_SHARE * usable_memory() / process_group.size)


def train_encoder(
    data: Data,
    paired: tuple[Table, dict[int, Report]],
    model: str,
    out: EncoderFolder,
    settings: Settings,
    progress: Progress,
) -> TrainedEncoder:
    """If it is stopped, the same call resumes from the last checkpoint. An encoder that is no better is not written."""
    (table, reports), runtime, model = paired, Runtime(out, settings, progress), anchored(model)
    with progress.stage("load", "Reading the model"), keeping_to(settings.ray.gpus):
        source = _source(model, Recipe.of(settings.train_encoder, light=True), settings)
        base, encoder = source.fingerprint(), source.build()
    with runtime.claimed() as confirm_claim:
        light = not runtime.cluster.gpus if settings.effort == "auto" else settings.effort == "light"
        recipe, table = Recipe.of(settings.train_encoder, light=light), unpack(table, out.stages, progress)
        with progress.stage("fingerprint", "Looking for copies"):
            table = with_fingerprints(table, out.stages, serial_map, settings.data)
        texts = [reports[row].text for row in table.rows.tolist()]
        key = (base, table.fingerprints, texts, table.groups, table.decoding.key, settings.seed)
        # How a batch is chunked changes nothing, so a training that ran out of memory can carry on with less.
        how = (repr(replace(recipe, chunk_size=0)), settings.train_encoder.held_out)
        stage = Stage(out.stages, "training", TrainedEncoder, key, how)
        if (done := stage.load()) and (out.finished or not done.better):
            return done.model_copy(update={"path": done.path and str(out.root)})
        if out.finished:
            raise InputError(f"{out.root} holds an encoder trained on other data or settings. Give --out a new folder.")
        runtime.cluster.require(out, {**table.sample_file, **model_places(model, recipe.text_model)}, progress)
        images = ImageFiles(table.root, table.paths[:], encoder.preprocessing, table.decoding)
        with progress.stage("check", "Checking the images"):
            unreadable = runtime.unreadable(images, table, settings.data.max_unreadable)
        seen, table = table, table.without(np.isin(np.arange(len(table)), list(unreadable)), "They could not be read")
        inherited = record_of_encoder(model)
        pairs, patients = _pairs(data, table, reports, inherited, settings)
        checkpoints = CheckpointFile(stage.folder)
        job = _Job(source, pairs, replace(images, paths=table.paths[:]), recipe, settings.seed, checkpoints)
        with progress.stage("train", "Training"), checkpoints.watched(progress):
            result = runtime.fit_network(job, recipe.batch_size)
        done = _measured(result, pairs, patients, recipe, table, data, out)
        confirm_claim()
        stage.commit(done)
        if done.better:
            record = _record(encoder, recipe, done, data, seen, inherited).model_dump_json(indent=1).encode() + b"\n"
            with progress.stage("save", "Saving the encoder"):
                out.publish({**_files(encoder, recipe, result, settings.seed), RECORD: record}, progress)
        checkpoints.remove()
    return done


def _source(model: str, recipe: Recipe, settings: Settings) -> Source:
    if recipe.text_model:
        return JoinedSource(model, anchored(recipe.text_model), recipe.resolution, recipe.crop_to_breast, settings.seed)
    if len(set(recipe.resolution)) > 1:
        raise InputError("A pretrained encoder takes square images. Give train_encoder.resolution one number.")
    side = recipe.resolution[0] if recipe.resolution else None
    source = encoder_source(EncoderSettings(model=model, library=settings.encoder.library))
    resized = source.settings.model_copy(update={"resolution": side})
    return replace(source, settings=resized, crop_to_breast=recipe.crop_to_breast or source.crop_to_breast)


def _pairs(
    data: Data, table: Table, by_row: dict[int, Report], base: EncoderRecord | None, settings: Settings
) -> tuple[Pairs, Ints]:
    """Hold out whole patients, with any copies of their images. Return each row's patient too."""
    reports, names = [by_row[row] for row in table.rows.tolist()], data.patients(table.rows.tolist())
    copies = np.unique(table.fingerprints[:], return_inverse=True)[1]
    patients = connected(copies, copies if table.groups is None else table.groups)
    concepts = common_concepts(reports, names)
    # Each row counts for its rarest concept, so that those are held out evenly.
    rarest = (mentioned(reports, concepts) * np.arange(1, len(concepts) + 1)).max(axis=1, initial=0)
    share = min(settings.train_encoder.held_out, _MOST_HELD_OUT / len(table))
    held_out = cut(rarest, patients, share, random_keys(table.fingerprints, settings.seed, "encoder"))
    advice = "Give it more pairs."
    if base:
        seen = base.seen(table, names, other_patients=settings.encoder.other_patients)
        if seen.unchecked.any():
            raise InputError(MISSING_KEY)
        held_out &= ~np.isin(patients, patients[seen.rows])
        if seen.by_id.any():
            advice += " If only their ids are those of the base's patients, set encoder.other_patients=true."
    pairs = Pairs(reports, concepts, np.flatnonzero(~held_out), np.flatnonzero(held_out))
    if (count := len(set(patients[held_out]))) < _FEWEST_HELD_OUT:
        raise InputError(
            f"Only {count} of the {len(set(patients)):,} patients could be held out{', new to the base' * bool(base)}, "
            f"and it takes {_FEWEST_HELD_OUT} to measure an encoder. {advice}"
        )
    if len(pairs.held_out_reports[0]) < 2:
        raise InputError("The held-out reports all say the same, so nothing tells images apart. Check corpus.column.")
    return pairs, patients


def _measured(
    result: Result, pairs: Pairs, patients: Ints, recipe: Recipe, table: Table, data: Data, out: EncoderFolder
) -> TrainedEncoder:
    own, held = pairs.held_out_reports[1], patients[pairs.held_out]
    change = gain(placements(result.before, own), placements(result.after, own), held, recipe.epochs)
    true = mentioned([pairs.reports[row] for row in pairs.held_out], pairs.concepts)
    measurable = [one.phrase for one in measure_concepts(pairs.concepts, result.concept_scores, true, held)]
    scores = result.concept_scores @ contrasts(pairs.concepts, measurable)
    return TrainedEncoder(
        path=str(out.root) if change.interval[0] > 0 else None,
        pairs=len(pairs.train),
        held_out_pairs=len(pairs.held_out),
        held_out_patients=len(set(held)),
        held_out_reports=len(pairs.held_out_reports[0]),
        group_column="PatientID" if data.groups_by_header else data.group_column,
        epochs=recipe.epochs,
        best_epoch=result.epoch,
        before=vars(retrieval(result.before, own)),
        after=vars(retrieval(result.after, own)),
        gain_interval=change.interval,
        concepts=measure_concepts(pairs.concepts, scores, true, held, data.label_names(table.rows[pairs.held_out])),
        skipped=counted_by_reason(table.left_out),
    )


def _record(
    encoder: Encoder, recipe: Recipe, done: TrainedEncoder, data: Data, table: Table, base: EncoderRecord | None
) -> EncoderRecord:
    names = filter(None, data.patients(table.rows.tolist()))
    inherited = (base.own_patients() if base else None) or set()
    return EncoderRecord(
        library="open_clip" if isinstance(encoder, OpenClipEncoder) else "transformers",
        crop_to_breast=recipe.crop_to_breast or bool(base and base.crop_to_breast),
        concepts=done.concepts,
        images=sorted({*table.fingerprints, *(base.images if base else ())}),
        patients=sorted({*patient_hashes(names), *inherited}),
        key_id=key_id(),
    )


def _files(encoder: Encoder, recipe: Recipe, result: Result, seed: int) -> dict[str, bytes]:
    """The encoder with the adapters merged in. Its config comes last, so that no library loads half of it."""
    adapted = Adapted(encoder, recipe, seed)
    adapted.take(torch.tensor(result.weights))
    adapted.merge()
    with tempfile.TemporaryDirectory(prefix="ladder-encoder-") as folder:
        encoder.save(Path(folder))
        files = sorted(Path(folder).iterdir(), key=lambda file: (file.name.endswith("config.json"), file.name))
        return {file.name: file.read_bytes() for file in files}
