"""One value of each kind that pickles may store. `python -m tests.support.pickled_values FILE` stores them.

`tests/stored/release_values.pickle` was written in this way by release 0.1.0.
"""

import pickle
import sys
from pathlib import Path

import cloudpickle
import numpy as np

import luisa_lang as lc

Wide = lc.Matrix[lc.f64, 2, 3]


def struct_classes():
    """Local ones, which cloudpickle copies."""

    @lc.struct
    class Frame:
        tag: lc.i32
        turn: lc.float2x2
        history: lc.Array[Wide, 2]

    @lc.struct
    class Tagged(Frame):
        mass: lc.f32 = 1.5

    return Frame, Tagged


@lc.struct
class Body:
    tag: lc.i32
    turn: lc.float2x2
    history: lc.Array[Wide, 2]


@lc.pytree
class Pair:
    first: lc.float2
    second: object


def filled(cls):
    value = cls(tag=7, turn=lc.mat2([1, 2], [3, 4]))
    value.history[1] = Wide.from_rows([1, 2, 3], [4, 5, 6])
    return value


def buffer_of(value):
    buffer = lc.Device("cpu").create_buffer(type(value), 2)
    buffer[1] = value
    return buffer


def error_of(source, device="cpu"):
    names = {"lc": lc}
    exec(compile(f"def inner(out): {source}\ndef outer(out): inner(out)", "<example>", "exec"), names)
    try:
        lc.Device(device).run(lc.kernel(names["outer"])(np.zeros(1)).dispatch(2))
    except Exception as error:
        return error


def values():
    records = np.zeros(2, np.dtype([("id", "i4"), ("point", "f4", 3), ("long", "u1", 8)], align=True))
    records[1] = 1, (2, 3, 4), range(8)
    shared = lc.SharedDict(lc.Device("cpu"), str, lc.i32, 4)

    @lc.kernel
    def insert(shared):
        shared["key"] = 3

    lc.Device("cpu").run(insert(shared).dispatch(1))
    compounds = [lc.float3(1, 2, 3), lc.bool2(True, False), lc.Vector[lc.u8, 5](9)]
    compounds += [lc.mat2([1, 2], [3, 4]), Wide.from_rows([1, 2, 3], [4, 5, 6]), filled(Body)]
    compounds += [filled(Body).history, lc.Array[lc.u8, 2]([7, 9])]
    numbers = [kind(3) for kind in (lc.i8, lc.i32, lc.u64, lc.f16, lc.f32, lc.f64)]
    containers = [lc.List[lc.List[str]]([["a"], []]), lc.Dict[str, lc.float2]({"a": lc.float2(1, 2)})]
    quant = lc.fields.quant
    return {
        "numbers": numbers,
        "compounds": compounds,
        "buffers": [buffer_of(value) for value in (*numbers, True, *compounds, lc.Random(1, 2))],
        "halves": [half := lc.Vector[lc.f16, 3](2), buffer_of(half)],
        "records": [lc.view(records), lc.view(records)[1]],
        "random": lc.Random(1, 2),
        "pytree": Pair(lc.float2(1, 2), "text"),
        "containers": containers,
        "shared dict": shared,
        "types": [*map(type, (*numbers, *compounds, *containers)), lc.bool, lc.Random, lc.io.Request[lc.i32]],
        "generic types": [lc.Vector, lc.Matrix, lc.Array, lc.List, lc.Dict, lc.Buffer, lc.Device],
        "quantized types": [quant.int(3), quant.fixed(5, 1.0), quant.float(3, 4)],
        "device": lc.Device("python"),
        "compile error": error_of("out[0] = missing"),
        "faults": [error_of("out[lc.dispatch_id().x] = 1", device) for device in ("cpu", "python")],
        "race": error_of("out[0] = lc.dispatch_id().x", "python"),
        "no GPU": lc.CudaUnavailable("no driver"),
    }


def copied_structs():
    base, derived = struct_classes()
    return [derived, filled(base), filled(derived), buffer_of(filled(derived)), lc.Array[derived, 2]()]


def pickles():
    """For each kind of value, its distinct pickles by both picklers and in each protocol."""
    protocols = range(2, 6)
    made = {
        name: sorted(
            {each.dumps(value, protocol) for each in (pickle, cloudpickle) for protocol in protocols}
        )
        for name, value in values().items()
    }
    return made | {
        "copied structs": [cloudpickle.dumps(copied_structs(), protocol) for protocol in protocols]
    }


if __name__ == "__main__":
    from tests.support import pickled_values  # so that its classes are not those of `__main__`

    Path(sys.argv[1]).write_bytes(pickle.dumps(pickled_values.pickles()))
