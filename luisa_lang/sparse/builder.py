"""`lc.sparse.Builder`.

It keeps the pattern of the last matrix, and adds an entry of that pattern straight to its place. Any other
entry gets a slot of a hash table. Its buffers are never replaced, so a command can be submitted again after
any number of builds.
"""

import operator
from collections.abc import Hashable, Sequence
from typing import Any, NoReturn, Self

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.sparse import arrays, assembly, entries
from luisa_lang.sparse import table as tables
from luisa_lang.sparse.assembly import Store
from luisa_lang.sparse.matrix import Matrix
from luisa_lang.sparse.patterns import MAX_ENTRIES, Pattern, checked_position

_ENTRIES_A_ROW = 32  # a hexahedral mesh has 27
_LEAST_CAPACITY = 1 << 14
_ONLY_SUMS = "a builder only takes `builder[i, j] += v` and `-=`; read the matrix that build() gives"


@lc.pytree
class _Added:
    """What `+=` gives, so that Python's store of it can be told from any other."""


@lc.pytree
class _Entry:
    """What `builder[i, j]` gives."""

    store: Store
    row: Any
    column: Any

    def __iadd__(self, value: Any) -> _Added:  # type: ignore[misc]
        value = extend.convert(value, self.store.values.element)
        if extend.is_compiling() or extend.host_thread():
            assembly.add(self.store, self.row, self.column, value)
        else:
            stream = arrays.stream_of(extend.device_of(self.store.values))
            stream.submit(assembly.add_one(self.store, self.row, self.column, value).dispatch(1))
        return _Added()

    def __isub__(self, value: Any) -> _Added:  # type: ignore[misc]
        return self.__iadd__(-extend.convert(value, self.store.values.element))

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(_ONLY_SUMS)

    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = _refuse
    __bool__ = __float__ = __getitem__ = __setitem__ = _refuse


class Builder(extend.Composite):
    """Collects `builder[i, j] += v` from any thread. `capacity` bounds the entries, not the additions."""

    _needs_launch_ = True
    __iter__ = None

    def __init__(self, device: lc.Device, shape: Any, type: Any, capacity: int | None = None) -> None:
        self.device, (height, width) = arrays.checked_device(device), _checked_shape(shape)
        if capacity is None:
            wanted = max(_ENTRIES_A_ROW * max(height, width), _LEAST_CAPACITY)
            capacity = min(wanted, height * width, tables.MAX_CAPACITY)
        if not 0 <= operator.index(capacity) <= tables.MAX_CAPACITY:
            raise ValueError(f"the capacity must be from 0 to {tables.MAX_CAPACITY:,}, not {capacity}")
        self._store = assembly.create(device, (height, width), entries.checked(type), int(capacity))
        self._pattern = Pattern(
            device, (height, width), device.create_buffer(lc.i32, height + 1), device.create_buffer(lc.i32, 0)
        )

    def _flatten_(self) -> tuple[Hashable, Sequence[Any]]:
        return None, self._store.buffers()

    def _rebuild_(self, parts: list[Any]) -> Self:
        made = object.__new__(type(self))
        vars(made).update(_store=assembly.rebuilt(parts))
        return made

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._store.offsets) - 1, self._store.width.shape[1]

    @property
    def type(self) -> Any:
        return self._store.values.element

    @property
    def capacity(self) -> int:
        return len(self._store.columns)

    def __repr__(self) -> str:
        return f"<lc.sparse.Builder of shape {self.shape} for {self.type.__name__} on {self.device.name}>"

    def __getitem__(self, key: Any) -> Any:
        return _Entry(self._store, *checked_position(key, *self.shape))

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(value, _Added):
            raise TypeError(_ONLY_SUMS)

    def build(self) -> Matrix:
        """The sum of all that has been added since the last build. The builder is then empty."""
        extend.require_host()
        has_changed = assembly.has_changed(self._store, self._pattern)
        origins = self._renew_pattern() if has_changed else lc.i32(len(self._store.table.keys))
        values = self.device.create_unfilled(self.type, (len(self._pattern.columns),))
        taking = assembly.take(lc.owned(self._store.values), origins, values)
        arrays.stream_of(self.device).submit(taking.dispatch(len(values)))
        return Matrix(self._pattern, values)

    def _renew_pattern(self) -> lc.Buffer[Any]:
        """Gives where each entry of the new pattern has been summed."""
        with lc.custom_backward(None, [], self._store.indices()):
            pattern, origins, lost = assembly.merged(self._store, self._pattern)
            if not lost and len(origins) <= self.capacity:
                assembly.install(self._store, pattern)
                self._pattern = pattern
                return origins
        self.clear()
        needed = max(min(len(origins) + lost, self.shape[0] * self.shape[1]), self.capacity + 1)
        raise MemoryError(
            f"this builder was given more than {self.capacity:,} different entries, and has been cleared; "
            f"make it with capacity={needed}"
        )

    def clear(self) -> None:
        """Forget what has been added since the last build, as after a fault."""
        extend.require_host()
        self._store.values.fill(entries.zero(self.type))
        for buffer in (self._store.marks, *self._store.table):
            buffer.fill(0)

    def __reduce__(self) -> tuple[Any, ...]:
        pattern = self._pattern.offsets.numpy(), self._pattern.columns.numpy()
        contents = [buffer.numpy() for buffer in self._store.buffers()]
        return Builder, (self.device, self.shape, self.type, self.capacity), (pattern, contents)

    def __setstate__(self, state: Any) -> None:
        pattern, contents = state
        self._pattern = Pattern(self.device, self.shape, *map(self.device.from_numpy, pattern))
        for buffer, array in zip(self._store.buffers(), contents, strict=True):
            buffer.copy_from(array)


def _checked_shape(shape: Any) -> tuple[int, int]:
    try:
        height, width = map(operator.index, shape)
    except (TypeError, ValueError):
        raise TypeError(f"a matrix's shape is two integers, such as (n, n), not {shape!r}") from None
    if not (0 <= height < MAX_ENTRIES and 0 <= width < MAX_ENTRIES):
        raise ValueError(f"a matrix has from 0 to {MAX_ENTRIES - 1:,} rows and columns, not {shape}")
    return height, width
