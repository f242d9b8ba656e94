"""Turns what earlier releases stored into today's form, as it is read. No other module knows those formats.

Each function gives plain data, which its caller validates. Nothing is written.
"""

from __future__ import annotations

import json
import posixpath
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import safetensors.numpy
from pydantic import TypeAdapter

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location
from ladder_ray.core.properties import MEASURES
from ladder_ray.core.slices import attribute_key
from ladder_ray.core.user_key import key_id, keyed_hashes
from ladder_ray.run.stages import Stage

if TYPE_CHECKING:
    from ladder_ray.run.runs import RunFolder

Tree = dict[str, Any]

_FIRST_RESULTS = (
    "findings.json",
    "report.html",
    "shareable.html",
    "predictions.parquet",
    "members.parquet",
    "images.parquet",
    "model/bundle.json",
)
_FIRST_MODEL_FILES = ("config.json", "model.safetensors")
_CATEGORY = re.compile(r'where (.+?) is (not )?(?:"(.*)"|missing)$')
_BOUNDS = {
    "column": re.compile(r"images with (.+) (over|under) (-?[0-9.e+-]+)$"),
    "measure": re.compile(r"\((\w+) (over|under) (-?[0-9.e+-]+)\)$"),
}


def findings(tree: Tree) -> Tree:
    """Up to 0.3.0, a cause had no key."""
    for cause in tree.get("causes", ()):
        cause.setdefault("key", attribute_key(str(cause.get("source")), f"{cause['id']} {cause['name']}"))
    return tree


def bundle(tree: Tree) -> Tree:
    """Formats 1 to 3 flag a slice unless its class is remote."""
    for task in (tree, *tree.get("others", ())):
        for known in task.get("slices", ()):
            known.setdefault("doubtful", (0.02, 1))
    return tree


def encoder_record(tree: Tree) -> Tree:
    """Format 1 hashed the patients with no key."""
    if tree["format"] == 1:
        tree |= {"patients": keyed_hashes(tree["patients"]), "key_id": key_id()}
    return tree


def absent_table(name: str, findings_file: Location) -> pa.Table | None:
    """Up to 0.2.0, a run had no causes and no kept slices, and so no table of either."""
    if name not in ("causes", "kept") or name in json.loads(findings_file.read()):
        return None
    return pa.schema({name.removesuffix("s"): pa.string(), "id": pa.string(), "score": pa.float64()}).empty_table()


def shard_contents(file: pq.ParquetFile, name: str) -> str:
    """Up to 0.3.0, a shard listed its images in two columns."""
    columns = file.read(["image", "problem"]).to_pydict()
    problems = {place: why for place, why in enumerate(columns["problem"]) if why}
    return json.dumps({"name": name, "listing": "\n".join(columns["image"]), "problems": problems})


def measures(stored: Floats) -> Floats:
    """Up to 0.3.0, a shard held the first twelve."""
    return np.pad(stored, ((0, 0), (0, MEASURES - 12)), constant_values=np.nan) if stored.shape[1] == 12 else stored


def unlisted_files(root: Location, kind: str) -> list[str] | None:
    """Ladder's files in a folder of 0.1.0, which left a hidden marker and no manifest. None if it is no such folder."""
    is_marked = (root / f".ladder-{kind}").is_file()
    if kind != "run":
        return (
            [name for name in _FIRST_MODEL_FILES if (root / name).is_file()] if is_marked and kind == "model" else None
        )
    present = [name for name in _FIRST_RESULTS if (root / name).is_file()]
    if not is_marked and len(present) < len(_FIRST_RESULTS):  # a copy that has lost the marker must hold every result
        return None
    if "findings.json" not in present and not (root / "unfinished").is_file():
        return []
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((root / "model/bundle.json").read())
        tensors = (manifest["heads"], manifest["backbone"] and manifest["backbone"]["weights"])
        present += [f"model/{posixpath.basename(name)}" for name in tensors if name]
    with suppress(OSError, ValueError, LookupError, TypeError):
        if json.loads((root / "findings.json").read())["models"]["classifier"] == "./classifier":
            present += ["classifier/classifier.json", "classifier/classifier.safetensors"]
    return present


def stored_state(run: RunFolder) -> Tree | None:
    """0.3.0 kept the state, with its rows, as one record."""
    audit = _record(run, "audit")
    return audit and audit | {"tasks": audit["outputs"], "scorers": audit["detectors"], "decoding": run.decoding()}


def stored_rows(run: RunFolder) -> pa.Table | None:
    audit = _record(run, "audit")
    return _rows(audit["paths"], audit["fingerprints"]) if audit else None


def stored_sample(run: RunFolder, task: str | None) -> Tree | None:
    """Up to 0.3.0, the record for probes listed val's ids with codes: 1 for the second half, plus 2 if sampled."""
    if (probes := _record(run, "probes", *filter(None, [task]))) is None:
        return None
    codes = TypeAdapter(Ints).validate_python(probes.get("split_codes") or probes["lots"])
    sampled = pa.array(probes["ids"]).take(np.concatenate([np.flatnonzero(codes == code) for code in (2, 3)]))
    rows = pc.index_in(sampled, run.read_table("images")["id"].cast(sampled.type)).to_numpy()
    return {
        "encoder": probes["encoder"],
        "rows": rows,
        "embeddings": probes["embeddings"],
        "weights": probes.get("weights"),
    }


def rebuilt_state(run: RunFolder) -> tuple[Tree, pa.Table] | None:
    """Up to 0.2.0 there was no state, so it is made of the results, and of the images where they are still there."""
    results, manifest = (json.loads(file.read()) for file in (run.root / "findings.json", run.bundle / "bundle.json"))
    if "causes" in results:
        return None
    images, probes = run.read_table("images").to_pydict(), _record(run, "probes") or {}
    files = [run.resolve(file) for file in images["filepath"] if file]
    root = posixpath.dirname(posixpath.commonprefix(files)) if files else str(run.root)
    paths = [posixpath.relpath(file, root) for file in files] or [""] * len(images["id"])
    known = dict(zip(probes.get("ids", ()), probes.get("fingerprints", ()), strict=True))
    place = Location.of(root)
    fingerprints = [
        known.get(key) or _fingerprint(place / path, key) for key, path in zip(images["id"], paths, strict=True)
    ]
    folders = [entry.base_name for entry in run.stages.entries() if entry.base_name.startswith("features-")]
    features = probes.get("features") or (folders[0] if len(folders) == 1 else "lost")
    task = {
        "name": None,
        "classes": manifest["classes"],
        "head": probes.get("head") or _original_head(run, manifest),
        "repaired_features": "lost"
        if manifest["method"] == "lora" or results["settings"]["repair"].get("layers") == "all"
        else features,
        "index": manifest.get("output"),
    }
    sample = stored_sample(run, None)
    scorers = {found["id"]: _scorer_named(found) for found in results["slices"]}
    state = {
        "root": root,
        "backbone": manifest["backbone"] and "unknown",
        "features": features,
        "sampled": sample["rows"] if sample else np.empty(0, int),
        "tasks": [task],
        "scorers": {key: scorer for key, scorer in scorers.items() if scorer},
        "decoding": run.decoding(),
    }
    return state, _rows(paths, fingerprints)


def _record(run: RunFolder, name: str, *inputs: str) -> Tree | None:
    """Unless an audit by this release has replaced the results that it belongs to."""
    if Stage(run.stages, "state", Tree).manifest.is_file():
        return None
    return Stage(run.stages, name, Tree, *inputs).load()


def _rows(paths: list[str], fingerprints: list[str]) -> pa.Table:
    hashes = pa.array(fingerprints, pa.string())
    return pa.table(
        {"path": pa.array(paths, pa.string()), "fingerprint": hashes, "copies": hashes.dictionary_encode().indices}
    )


def _fingerprint(file: Location, key: str) -> str:
    return digest(file.read() if file.is_file() else key)


def _original_head(run: RunFolder, manifest: Tree) -> Tree | None:
    if manifest["method"] != "none":
        return None
    tensors = safetensors.numpy.load((run.bundle / posixpath.basename(manifest["heads"])).read())
    return {name: tensors[name] for name in ("weight", "bias", "router_weight", "router_bias")} | {
        "threshold": manifest.get("threshold")
    }


def _scorer_named(found: Tree) -> Tree | None:
    """The name of a slice of a column or of a measure says all that defines it."""
    kind = {"column": "column", "property": "measure"}.get(found["source"])
    if kind == "column" and (category := _CATEGORY.search(found["name"])):
        column, is_negated, value = category.groups()
        return {"kind": kind, "column": column, "differs_from" if is_negated else "equals": value or ""}
    if kind and (bound := _BOUNDS[kind].search(found["name"])):
        return {"kind": kind, kind: bound[1], bound[2]: float(bound[3])}
    return None
