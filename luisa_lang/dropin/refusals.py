"""Work on whole arrays that a compiled loop cannot do."""

from bytecode_frontend.errors import CompileError

HOST_LOOPS = "@lc.jit(host_loops=True)"


class NeedsHost(CompileError):
    """The host could run the loop."""

    __module__ = CompileError.__module__


NeedsHost.__name__ = NeedsHost.__qualname__ = CompileError.__name__


def needs_host(cause: str) -> NeedsHost:
    fix = "Write it as a loop over elements, or move it out of this loop. "
    return NeedsHost(cause, fix + f"If NumPy does the work, {HOST_LOOPS} leaves the loop to Python.")
