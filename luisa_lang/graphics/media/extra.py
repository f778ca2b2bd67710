"""Imports the packages of the `graphics` extra when they are first needed, as they are slow to load."""

import importlib
from typing import Any


def require(module: str) -> Any:
    """The module, or an error that says what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"files and windows need the module {error.name}, which comes with the extra named graphics: "
            'in a clone of luisa-lang, run pip install ".[graphics]"',
            name=error.name,
        ) from error
