"""A subclass of `ndarray` keeps its meaning, or is refused."""

import numpy as np
import pytest

import luisa_lang as lc

CPU = lc.Device("cpu")


class FromOne(np.ndarray):
    def __getitem__(self, index):
        return super().__getitem__(index - 1)


class Derived(FromOne):
    pass


class Degrees(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return getattr(ufunc, method)(*(np.radians(np.asarray(x)) for x in inputs), **kwargs)


class Labelled(np.ndarray):
    def __array_finalize__(self, source):
        self.label = getattr(source, "label", "")

    def __repr__(self):
        return self.label


def in_kernel(array):
    out = np.zeros(1)

    @lc.kernel
    def last(out, array):
        out[0] = array[-1]

    CPU.run(last(out, array).dispatch(1))
    return out[0]


def captured_by_kernel(array):
    out = np.zeros(1)

    @lc.kernel
    def last():
        out[0] = array[-1]

    CPU.run(last().dispatch(1))
    return out[0]


@lc.jit
def in_loop(array):
    for value in array:
        last = value
    return last


def captured_by_loop(array):
    @lc.jit
    def last():
        out = np.zeros(2)
        for i in lc.prange(2):
            out[i] = array[-1]
        return out[0]

    return last()


def vectorized(array):
    return lc.vectorize(lambda x: x)(array)[-1]


USES = [in_kernel, captured_by_kernel, in_loop, captured_by_loop, vectorized, lambda a: lc.view(a)[-1]]
VALUES = np.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (VALUES.view(FromOne), "`__getitem__` that FromOne"),
        (VALUES.view(Derived), "`__getitem__` that FromOne"),
        (VALUES.view(Degrees), "`__array_ufunc__` that Degrees"),
        (VALUES[None].view(np.matrix), "that matrix"),
        (np.ma.array(VALUES), "mask"),
        (np.ma.array(VALUES, mask=[0, 0, 1]), "mask"),
    ],
    ids=["indexing", "inherited", "ufuncs", "matrix", "nothing masked", "masked"],
)
def test_a_meaning_of_its_own_is_refused(use, array, cause):
    if use is in_loop:  # it is left to CPython
        assert repr(use(array)) == repr(use.py_func(array))
    else:
        with pytest.raises(lc.CompileError if use is captured_by_loop else TypeError, match=cause):
            use(array)
    assert use(array.filled(3) if cause == "mask" else np.asarray(array).ravel()) == 3


@pytest.mark.parametrize("use", USES)
def test_harmless_subclasses(use, tmp_path):
    mapped = np.memmap(tmp_path / "values", "f8", "w+", shape=3)
    mapped[:] = VALUES
    assert use(mapped) == use(VALUES.view(Labelled)) == 3


def test_a_recarray():
    @lc.jit
    def advance(particles):
        for i in range(len(particles)):
            particles.x[i] += particles[i].speed

    particles = np.rec.fromarrays([VALUES, VALUES * 10], names="x,speed")
    advance(particles)
    assert particles.x.tolist() == [11, 22, 33]


def test_compile_time_code_sees_the_subclass_itself():
    masked, out = np.ma.array(VALUES, mask=[0, 0, 1]), np.zeros(1)

    @lc.kernel
    def total():
        out[0] = lc.comptime(masked.sum())

    for wanted in (3, 6):
        CPU.run(total().dispatch(1))
        assert out[0] == wanted
        masked.mask[2] = False


def test_a_copy_takes_the_values():
    assert CPU.from_numpy(np.ma.array(VALUES)).numpy().tolist() == [1, 2, 3]
    assert CPU.from_numpy(VALUES[None].view(np.matrix)).numpy().tolist() == [[1, 2, 3]]
    with pytest.raises(TypeError, match="mask"):
        CPU.from_numpy(np.ma.array(VALUES, mask=[0, 0, 1]))


def test_vectorize_does_not_line_up_labelled_data_by_position():
    class Series:
        def __array__(self, dtype=None, copy=None):
            return VALUES

        def __array_ufunc__(self, *args, **kwargs):
            return NotImplemented

    add = lc.vectorize(lambda a, b: a + b)
    with pytest.raises(TypeError, match="lines up"):
        add(Series(), Series())
    assert add(np.asarray(Series()), Series()).tolist() == [2, 4, 6]
