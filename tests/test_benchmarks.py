"""The benchmarks are too long to run here, and they reach into private modules that may be renamed."""

import ast
import pkgutil
from pathlib import Path

import pytest

FILES = sorted(Path(__file__).parents[1].glob("benchmarks/**/*.py"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_every_name_that_a_benchmark_imports_exists(file):
    imports = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
    for name in (f"{node.module}.{one.name}" for node in imports for one in node.names):
        if name.startswith("ladder_ray."):
            assert pkgutil.resolve_name(name) is not None
