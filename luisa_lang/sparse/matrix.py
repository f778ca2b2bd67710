"""`lc.sparse.Matrix`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.sparse import arrays, conversion, derived, entries, rows
from luisa_lang.sparse.patterns import MAX_ENTRIES, Pattern


class Matrix(rows.Rows, extend.Composite):
    """A sparse matrix on a device, from `Builder.build` or `from_scipy`. Its entries are floats or blocks.

    Row `i` has the `columns` and `values` from `offsets[i]` up to `offsets[i + 1]`. Only `values` can change.
    """

    pattern: Pattern
    device: lc.Device
    __array_ufunc__ = None  # so that NumPy leaves `x @ a` and `np.float32(2) * a` to this class

    def __init__(self, pattern: Pattern, values: lc.Buffer[Any]) -> None:
        if not isinstance(pattern, Pattern):
            raise TypeError("a sparse matrix is made by Builder.build() or from_scipy(device, m)")
        parts = {
            "offsets": pattern.offsets,
            "columns": pattern.columns,
            "values": values,
            "type": values.element,
        }
        vars(self).update(parts, pattern=pattern, device=pattern.device, _width=lc.i32(pattern.shape[1]))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a sparse matrix's {name} cannot be replaced; use a.with_values(buffer)")

    def _flatten_(self) -> tuple[Hashable, Sequence[Any]]:
        return self.type, [self.offsets, self.columns, self.values, self._width]

    def _rebuild_(self, parts: list[Any]) -> rows.Rows:
        offsets, columns, values, width = parts
        return rows.KernelMatrix(offsets, columns, values, width, self.type)

    def __repr__(self) -> str:
        entries = f"{self.nnz:,} entries of {self.type.__name__}"
        return f"<lc.sparse.Matrix of shape {self.shape} with {entries} on {self.device.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.offsets.numpy(), self.columns.numpy(), self.values.numpy()
        return from_arrays, (self.device, self.shape, *parts, self.type)

    def with_values(self, values: lc.Buffer[Any]) -> Matrix:
        """The same pattern with these values, such as a gradient by `values`. They are not copied."""
        extend.require_host()
        if not isinstance(values, lc.Buffer) or values.memory.space is not self.device.space:
            raise TypeError(f"the values must be a buffer on {self.device.name}; use device.from_numpy(...)")
        if values.shape != (self.nnz,):
            raise ValueError(f"the values must have the shape ({self.nnz},), not {values.shape}")
        entries.checked(values.element)
        return Matrix(self.pattern, values)

    def to_scipy(self) -> Any:
        """A copy, as a `csr_array`, or for blocks a `bsr_array`."""
        extend.require_host()
        return conversion.to_scipy(self.shape, self.offsets, self.columns, self.values)

    def diagonal(self) -> lc.Buffer[Any]:
        extend.require_host()
        out = self.device.create_unfilled(self.type, (min(self.shape),))
        self._submit(rows.take_diagonal(self, out), len(out))
        return out

    @property
    def T(self) -> Matrix:
        extend.require_host()
        out = _zeros(derived.of_transpose(self.pattern), entries.transposed(self.type))
        self._submit(rows.transpose_matrix(self, out), out.shape[0])
        return out

    def __add__(self, other: Matrix) -> Matrix:
        return self._plus(1, other) if isinstance(other, Matrix) else NotImplemented

    def __sub__(self, other: Matrix) -> Matrix:
        return self._plus(-1, other) if isinstance(other, Matrix) else NotImplemented

    def __neg__(self) -> Matrix:
        return self * -1

    def __truediv__(self, divisor: Any) -> Matrix:
        return self * (1 / float(divisor)) if extend.kind_of(divisor) else self._scaled(divisor, True)

    def __mul__(self, factor: Any) -> Matrix:
        return self._scaled(factor, False)

    def _scaled(self, factor: Any, divides: bool) -> Matrix:
        """By a number, or by an array of one number, which a tape can differentiate by."""
        extend.require_host()
        if extend.kind_of(factor):
            factor = lc.f64(factor)
        elif (
            (array := extend.as_array(factor)) is not None
            and array.size == 1
            and array.element in extend.KINDS
        ):
            factor = arrays.on_device(array, self.device, "the factor").flattened()
        else:
            raise TypeError(
                f"a sparse matrix is scaled by a number, not {extend.noun(factor)}"
                + "; use `@`" * (not divides)
            )
        values = self.device.create_unfilled(self.type, (self.nnz,))
        self._submit(rows.scale_values(self.values, factor, divides, values), self.nnz)
        return Matrix(self.pattern, values)

    __rmul__ = __mul__

    def __matmul__(self, other: Any) -> Any:
        extend.require_host()
        return self._times_matrix(other) if isinstance(other, Matrix) else self._times_vector(other)

    def __rmatmul__(self, vector: Any) -> Any:
        if arrays.as_buffer(vector, "the vector").ndim != 1:
            raise ValueError("`x @ a` takes an array of one dimension; use a.T @ x for several columns")
        return self.T @ vector

    def _submit(self, bound: lc.BoundKernel, size: int) -> None:
        arrays.stream_of(self.device).submit(bound.dispatch(size))

    def _require_fit(self, other: Matrix, verb: str, fits: bool) -> None:
        if other.device.space is not self.device.space:
            raise TypeError(f"cannot {verb} matrices on {self.device.name} and {other.device.name}")
        if not fits:
            raise ValueError(f"cannot {verb} matrices of the shapes {self.shape} and {other.shape}")

    def _plus(self, sign: int, other: Matrix) -> Matrix:
        extend.require_host()
        self._require_fit(other, "add", self.shape == other.shape)
        entry = entries.of_sum(self.type, other.type)
        out = _zeros(derived.of_sum(self.pattern, other.pattern), entry)
        if self.nnz == other.nnz == out.nnz:
            self._submit(rows.add_values(self.values, lc.f32(sign), other.values, out.values), out.nnz)
        else:
            self._submit(rows.add_matrices(self, lc.f32(sign), other, out), out.shape[0])
        return out

    def _times_matrix(self, other: Matrix) -> Matrix:
        self._require_fit(other, "multiply", self.shape[1] == other.shape[0])
        entry = entries.of_product(self.type, other.type)
        out = _zeros(derived.of_product(self.pattern, other.pattern), entry)
        self._submit(rows.multiply_matrices(self, other, out), out.shape[0])
        return out

    def _times_vector(self, vector: Any) -> Any:
        given = arrays.on_device(arrays.as_buffer(vector, "the vector"), self.device, "the vector")
        number, (width, height) = entries.common_kind(self.type, given.element), self.components(given)
        x = arrays.grouped(given, self.device, entries.vector(number, width))
        out = self.device.create_unfilled(entries.vector(number, height), self.shape[:1])
        self._submit(rows.multiply_vector(self, x, out), len(out))
        if given.element in extend.KINDS:
            out = arrays.numbers(out) if given.ndim == 2 else arrays.flat(out)
        return arrays.as_given(out, arrays.is_host_value(vector))

    def components(self, x: lc.Buffer[Any]) -> tuple[int, int]:
        """How many numbers an element of `x` and one of `self @ x` have. It is 0 for a plain number."""
        shape, columns = arrays.numbers(x).shape, self.shape[1]
        if entries.is_block(self.type):
            height, width = entries.sides(self.type)
            if shape in ((columns, width), (columns * width,)):
                return width, height
            wanted = f"({columns}, {width}) or ({columns * width},)"
        elif shape == (columns,):
            return 0, 0
        elif len(shape) == 2 and shape[0] == columns and 0 < shape[1] <= entries.MAX_BLOCK:
            return shape[1], shape[1]
        else:
            wanted = f"({columns},), or ({columns}, k) with k up to {entries.MAX_BLOCK}"
        advice = "; buffer.reshape(-1) is a flat view" if x.ndim > 1 and x.size == columns else ""
        described = f"a matrix of shape {self.shape} with entries of {self.type.__name__}"
        raise ValueError(f"{described} takes numbers in the shape {wanted}, not {shape}{advice}")


def _zeros(pattern: Pattern, entry: Any) -> Matrix:
    return Matrix(pattern, pattern.device.create_buffer(entry, len(pattern.columns)))


def from_arrays(
    device: lc.Device, shape: tuple[int, int], offsets: Any, columns: Any, values: Any, entry: Any
) -> Matrix:
    pattern = Pattern(device, shape, device.from_numpy(offsets, lc.i32), device.from_numpy(columns, lc.i32))
    return Matrix(pattern, device.from_numpy(values, entry))


def from_scipy(device: lc.Device, m: Any, type: Any = None) -> Matrix:
    """A copy of a matrix in any of SciPy's formats. With a `type`, it is cut into such entries."""
    arrays.checked_device(device)
    conversion.require_real_matrix(m)
    if max(*m.shape, m.nnz) >= MAX_ENTRIES:
        raise ValueError(f"a sparse matrix has fewer than {MAX_ENTRIES:,} rows, columns and entries")
    entry = conversion.entry_type(m) if type is None else entries.checked(type)
    given, (height, width) = conversion.compressed(m, entry), entries.sides(entry)
    shape = m.shape[0] // height, m.shape[1] // width
    return from_arrays(device, shape, given.indptr, given.indices, given.data, entry)
