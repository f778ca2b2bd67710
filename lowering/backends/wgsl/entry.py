"""A compute shader's entry point, and how it reads the numbers of a launch."""

import math
from collections.abc import Iterator, Mapping

from lowering.backends.simt.mapping import USUAL_BLOCK
from lowering.backends.wgsl.memory import CONTROL, Words
from lowering.backends.wgsl.source import Source, length_of
from lowering.backends.wgsl.threads import IN_BLOCK, RECORD
from lowering.ir.module import GROUP, LANE, MEMBER, SIZE, THREAD, WARP_SIZE, Triple
from lowering.ir.nodes import Const, Function, Input, Space
from lowering.ir.traversal import instructions, is_access
from lowering.ir.types import BOOL, I32, U32, U64

FIRST_GROUP = tuple(Input(I32, f"first_group_{axis}") for axis in "xyz")
SIDE_BITS = tuple(Input(I32, f"side_bits_{axis}") for axis in "xy")
"""The shape of a block of `USUAL_BLOCK` threads, as the logarithms of its width and height."""
IN_SCRATCH = Input(I32, "in_scratch")
"""The thread's first word in `SCRATCH`."""

_VECTORS = {"thread": THREAD, "group": GROUP, "member": MEMBER}
_VARIABLES = {
    **{item: f"{name}.{'xyz'[axis]}" for name, items in _VECTORS.items() for axis, item in enumerate(items)},
    IN_BLOCK: "in_block",
    IN_SCRATCH: "in_scratch",
    LANE: f"(in_block & {WARP_SIZE - 1})",
}


def read_input(source: Source, item: Input, array: str, positions: Mapping[object, int]) -> str:
    """The uniform `array` has 8 bytes for each of the `positions`."""
    if item in _VARIABLES:
        return _VARIABLES[item]
    row, half = divmod(positions[item], 2)
    low, high = (f"{array}[{row}].{axis}" for axis in "xyzw"[2 * half : 2 * half + 2])
    if item.type is BOOL:
        return f"(({low} & 1u) != 0u)"  # compiled host code sets only the first byte
    if item.type.bits == 64:
        return source.reinterpreted(f"(u64({low}) | (u64({high}) << 32u))", U64, item.type)
    return source.reinterpreted(low, U32, item.type)


def declare_words(source: Source, array: str, binding: int, count: int) -> None:
    source.add(f"@group(0) @binding({binding}) var<uniform> {array}: array<vec4<u32>, {-(-count // 2)}>;")


def shared_arrays(entry: Function) -> list[Words]:
    regions = (node.attr.region for node in instructions(entry) if is_access(node))
    return [*dict.fromkeys(region for region in regions if region.space is Space.SHARED)]


def entry_point(
    source: Source,
    name: str,
    entry: Function,
    call: str,
    block: Triple | None,
    runs_whole_blocks: bool = False,
    scratch_bytes: int = 0,
) -> str:
    """`call` runs `entry`. Without a `block`, the launch gives its shape. `scratch_bytes` are a block's."""
    for variable in _VECTORS:
        source.add(f"var<private> {variable}: vec3<i32>;")
    source.add("var<private> in_block: i32;\nvar<private> in_scratch: i32;")
    size, first = (f"vec3({', '.join(map(source.read, items))})" for items in (SIZE, FIRST_GROUP))
    if block:
        sides, member = f"vec3{block}", f"in_block / vec3(1, {block[0]}, {block[0] * block[1]}) % sides"
    else:
        x, y = (f"u32({source.read(bits)})" for bits in SIDE_BITS)
        sides = f"vec3(1i << {x}, 1i << {y}, {USUAL_BLOCK}i >> ({x} + {y}))"
        member = f"(vec3(in_block) >> vec3(0u, {x}, {x} + {y})) & (sides - 1)"
    threads = math.prod(block) if block else USUAL_BLOCK
    body = [
        "let number = (in_launch.z * groups.y + in_launch.y) * groups.x + in_launch.x;",
        f"let sides = {sides};",
        f"in_block = i32(own); in_scratch = i32(number * {scratch_bytes // U32.size}u + own);",
        f"group = vec3<i32>(in_launch) + {first};",
        f"member = {member};",
        "thread = group * sides + member;",
        *_clearing(source, entry, threads),
        call if runs_whole_blocks else f"if all(vec3<u32>(thread) < vec3<u32>({size})) {{ {call} }}",
        *_reporting(source, entry),
    ]
    head = (
        f"@compute @workgroup_size({threads})\nfn {name}(@builtin(workgroup_id) in_launch: vec3<u32>, "
        "@builtin(num_workgroups) groups: vec3<u32>, @builtin(local_invocation_index) own: u32) {"
    )
    return "\n  ".join([head, *body]) + "\n}"


def _clearing(source: Source, entry: Function, threads: int) -> Iterator[str]:
    """WGSL promises zeros in shared memory, but wgpu's native library does not see to that."""
    for words in (arrays := shared_arrays(entry)):
        cell, zero = f"{source.array(words)}[at]", f"{words.word}()"
        store = f"atomicStore(&{cell}, {zero})" if words.is_atomic else f"{cell} = {zero}"
        yield f"for (var at = in_block; at < {length_of(words)}; at += {threads}) {{ {store}; }}"
    yield from ["workgroupBarrier();"] * bool(arrays)


def _reporting(source: Source, entry: Function) -> Iterator[str]:
    """The first thread to fail leaves its record."""
    stores = (x for x in instructions(entry) if is_access(x) and x.attr.region is RECORD)
    if used := sorted({x.args[0].value for x in stores if isinstance(x.args[0], Const)}):
        control, record = source.array(CONTROL), source.array(RECORD)
        yield f"if {record}[0] != 0u && atomicExchange(&{control}[0], 1u) == 0u {{"
        yield from (f"  atomicStore(&{control}[{at}], {record}[{at}]);" for at in used[1:])
        yield "}"
