"""The state in `tests/stored/fields_format_1.*`. Those files must never be written again."""

import luisa_lang as lc
from luisa_lang import fields as F


@lc.struct
class Particle:
    kind: lc.u8
    mass: lc.f64


def make_state(device):
    """A tree with a node of every kind, and a chunked list."""
    root, word = F.Root(), F.BitpackedFields(32)
    time, mass, color, particles = F.field(lc.f64), F.field(lc.f32), F.field(lc.float2), F.field(Particle)
    speed, age = F.field(F.quant.float(5, 8), components=3), F.field(F.quant.fixed(3, 7, signed=False))
    alive = F.field(F.quant.int(1, signed=False))
    blocks = root.place(time).pointer("ji", (3, 40))
    cells = blocks.bitmasked("ij", 2).place(mass, word.place(speed, shared_exponent=True).place(age))
    for k in (1, 0):
        blocks.dense("i", 2).place(color.component(k))
    lists = root.dense("i", 3).dynamic("j", 1000, chunk=4).place(particles)
    root.dense("i", 2).quant_array("i", 8, 8).place(alive)
    root.allocate(device, pool_bytes=1 << 16)

    time[()], mass[79, 5], speed[0, 1], age[0, 1], color[70, 1], alive[11] = (
        2.5,
        -0.0,
        (3, -1, 0.5),
        5,
        (1, 2),
        1,
    )
    mass[3, 3] = lc.bitcast(lc.f32, lc.u32(0x7FC00123))
    F.activate(blocks, (20, 0))
    F.activate(cells, (10, 2))
    particles[0, 900] = Particle(7, 0.25)
    F.append(particles, 2, Particle())
    log = F.ChunkedList(device, lc.int2, chunk=2, pool_bytes=1 << 10)
    for n in range(3):
        log.append((n, -n))
    fields = dict(time=time, mass=mass, color=color, particles=particles, speed=speed, age=age, alive=alive)
    return {"fields": fields, "nodes": [blocks, cells, lists], "root": root, "word": word, "log": log}
