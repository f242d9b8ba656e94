"""Content hashes, which key the caches and identify images."""

import hashlib

import numpy as np
from pydantic import BaseModel


def digest(*parts: object) -> str:
    """A short hash of texts, numbers, bytes, arrays, settings and lists of them."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            content = (repr(part.tolist()) if part.dtype == object else f"{part.dtype}{part.shape}").encode()
            content += b"" if part.dtype == object else part.tobytes()
        elif isinstance(part, BaseModel):
            content = part.model_dump_json().encode()
        elif isinstance(part, list | tuple):
            content = digest(*part).encode()
        else:
            content = part if isinstance(part, bytes) else repr(part).encode()
        hasher.update(len(content).to_bytes(8) + content)
    return hasher.hexdigest()[:20]
