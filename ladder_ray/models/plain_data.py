"""What a checkpoint may hold beside its weights and still be loaded without trust: types that run nothing."""

import argparse
import datetime
import io
import pathlib
import types
import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def load_plain_data(content: bytes) -> Any:
    """Raises `pickle.UnpicklingError` if it holds anything else."""
    with torch.serialization.safe_globals(_PLAIN), warnings.catch_warnings(action="ignore"):
        return torch.load(io.BytesIO(content), "cpu", weights_only=True)


def other_types(content: bytes) -> list[str]:
    """The names of the classes and functions that keep a checkpoint from being plain data, as far as can be told."""
    try:
        with torch.serialization.safe_globals(_PLAIN):
            return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content)))
    except Exception:  # it reads only PyTorch's zip format, and only the pickle operations that PyTorch writes
        return []


def _empty_array(*_: object) -> NDArray[Any]:
    return np.empty(0)


def _empty_dictionary(*_: object) -> dict[Any, Any]:
    return {}


_SCALAR = np.float64().__reduce__()[0]
_PATHS = {"PosixPath": pathlib.PosixPath, "PurePosixPath": pathlib.PurePosixPath}
_PATHS |= dict.fromkeys(("WindowsPath", "PureWindowsPath"), pathlib.PureWindowsPath)  # type: ignore[arg-type]
_PLAIN: list[Any] = [
    *(argparse.Namespace, types.SimpleNamespace, bool, int, float, str, list, tuple, dict, frozenset, range, slice),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone),
    *((kind, f"{module}.{name}") for name, kind in _PATHS.items() for module in ("pathlib", "pathlib._local")),
    (_empty_dictionary, "collections.defaultdict"),  # PyTorch fills only plain dictionaries
    *((dict, f"{package}.utilities.data.AttributeDict") for package in ("lightning.fabric", "lightning_fabric")),
    (dict, "pytorch_lightning.utilities.parsing.AttributeDict"),
    *(np.dtype, *(type(np.dtype(code)) for code in "?bBhHiIlLefdU")),
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *((_empty_array, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    # NumPy's constructor can read any bytes as pointers. So a file may fill an array, but no name leads to its class.
    (_empty_array, "numpy.ndarray"),
    (np.ndarray, "\n"),
]
