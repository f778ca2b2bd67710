"""The text of an error, as tests look at it."""

import pytest

USES_HOST_ARRAYS = pytest.mark.filterwarnings("ignore:.*must be copied to the GPU:luisa_lang.KernelWarning")


def shown(error):
    return "\n".join([str(error), *getattr(error, "__notes__", [])])


def advice(error):
    """The message without the path and the quoted line, which would hold any word."""
    return "\n".join(line for line in shown(error).splitlines() if not line.startswith(("  File", " " * 8)))
