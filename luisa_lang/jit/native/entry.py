"""What every program's entry does besides running it: test its guards, make arrays, and finish the call."""

from typing import Any

from bytecode_frontend.values.kinds import i32
from lowering.backends.cpu.host import FAULT_AT
from lowering.host.roots import ARENA_BYTES
from luisa_lang.jit.native.collector import release
from luisa_lang.jit.native.layouts import Arena, Block, PyArray, call_api
from luisa_lang.jit.native.machine import Native, Words, address_of, call_c, on_stack

FOLLOWING, REPORT, GUARDS, QUEUE, RECORDER, FIXED_WORDS = range(6)
"""A table begins with whom to call if the arguments do not fit, whom after a fault, the guards, a `Queue`,
and the recorder of a derivative. The second raises, or gives a function to call in the program's place."""


CALLED, SKIP_IF_UNSET = 1, 2


@Native
def guards_hold(guards: Any) -> Any:
    """Each is three words, and the last is what the first two must lead to.

    Those are 0 and an address, or a dict and a position in it from 1 on, or `CALLED` and a function.
    `SKIP_IF_UNSET` and a context variable always hold, and say when the next guard needs no test.
    """
    while Words(guards)[1]:
        container, position, expected = Words(guards)[0], Words(guards)[1], Words(guards)[2]
        found = on_stack(position - 1, 0)
        if container == SKIP_IF_UNSET:  # the variable stands in for its missing value
            call_api("PyContextVar_Get", i32, position, position, address_of(found))
            call_api("Py_DecRef", None, Words(found)[0])
            guards += 24 * (Words(found)[0] == position)
        elif container == CALLED:
            Words(found)[1] = call_api("PyObject_CallNoArgs", int, position)
            call_api("Py_DecRef", None, Words(found)[1])
        elif container:
            call_api("PyDict_Next", i32, container, address_of(found), 0, address_of(found.at(8)))
        if Words(address_of(found.at(8)) if container else position)[0] != expected:
            return False
        guards += 24
    return True


@Native
def finish(at: Any, result: Any, table: Any, args: Any, count: Any, names: Any) -> Any:
    """A result of 0 means a fault, or else that the program is not for these arguments."""
    if Arena(at).thread_state:
        call_api("PyEval_RestoreThread", None, Arena(at).thread_state)
    if Arena(at).blocks:
        release(at)
    if result or call_api("PyErr_Occurred", int):
        return result
    words = Words(PyArray(table).data)
    if not Words(at + ARENA_BYTES, i32)[0]:
        return call_api("PyObject_Vectorcall", int, words[FOLLOWING], args, count, names)
    record = call_api("PyLong_FromLongLong", int, at + FAULT_AT)
    instead = call_api("PyObject_CallOneArg", int, words[REPORT], record)
    call_api("Py_DecRef", None, record)
    result = instead and call_api("PyObject_Vectorcall", int, instead, args, count, names)
    call_api("Py_DecRef", None, instead)
    return result


@Native
def make_array(owner: Any, data: Any, ndim: Any, axes: Any, flags: Any, objects: Any) -> Any:
    """`axes` has the shape and then the strides.

    `objects` has the class, the dtype, `free_capsule`, and whether it must be a new object.
    """
    cls, descr, destructor = Words(objects)[0], Words(objects)[1], Words(objects)[2]
    if owner & 1:
        base = owner - 1
        if not Words(objects)[3] and _is_same_view(base, data, ndim, axes, descr):
            call_api("Py_IncRef", None, base)
            return base
    elif not owner:  # a constant of Numba's
        base = descr
    else:
        block = Block(owner)
        base = block.capsule = block.capsule or call_api("PyCapsule_New", int, owner, 0, destructor)
        if not base:
            return 0
    call_api("Py_IncRef", None, descr)
    array = call_api("PyArray_NewFromDescr", int, cls, descr, ndim, axes, axes + 8 * ndim, data, flags, 0)
    if array:
        call_api("Py_IncRef", None, base)
        call_api("PyArray_SetBaseObject", i32, array, base)
    return array


def _is_same_view(given: Any, data: Any, ndim: Any, axes: Any, descr: Any) -> Any:
    array, wanted = PyArray(given), Words(axes)
    if array.data != data or array.ndim != ndim or Words(array.descr)[2] != Words(descr)[2]:
        return False
    for axis in range(ndim):
        length = Words(array.dimensions)[axis]
        if length != wanted[axis] or (length > 1 and Words(array.strides)[axis] != wanted[ndim + axis]):
            return False
    return True


@Native
def handle_signals(at: Any) -> Any:
    """Not 0 if a handler has raised. Other threads get the GIL here too, if the program holds it."""
    arena, now = Arena(at), call_c("time", int, 0)
    is_due, arena.second = arena.second != 0 and now != arena.second, now
    if not is_due:
        return 0
    gil = call_api("PyGILState_Ensure", i32)
    call_api("PyEval_RestoreThread", None, call_api("PyEval_SaveThread", int))
    outcome = call_api("PyErr_CheckSignals", i32)
    call_api("PyGILState_Release", None, gil)
    return outcome
