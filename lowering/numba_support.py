"""What is taken from Numba for every target."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from numba.core.compiler_lock import global_compiler_lock
from numba.misc import appdirs

user_cache_dir: Callable[[str], str] = appdirs.user_cache_dir
numba_lock: AbstractContextManager[object] = global_compiler_lock
"""It is our compiler's too: each calls the other, so with two locks they could wait for one another."""
