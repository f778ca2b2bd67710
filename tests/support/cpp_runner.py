"""Exports to C++, builds with g++ under the undefined-behaviour sanitizer, and runs the result.

The program is a process of its own, so a crash fails one test. It is sent an image of its arguments'
memory, in which whatever overlapped still does, and the image is copied back when it ends.
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import luisa_lang as lc
from lowering.backends.cpp.expressions import type_name
from lowering.ir.nodes import Input

FLAGS = ["-std=c++17", "-Wall", "-Werror", "-fsanitize=undefined", "-fno-sanitize-recover=all"]
TIMEOUT = 120

_MAIN = """
#include <cstdio>
#include <cstring>
#include <limits>

alignas(16) static char lc_image[{size} + 1];

struct lc_pointer {{
    long offset;
    template <class T> operator T *() const {{ return reinterpret_cast<T *>(lc_image + offset); }}
}};

template <class T> T lc_number(long offset) {{
    T value;
    std::memcpy(&value, lc_image + offset, sizeof value);
    return value;
}}

int main(int, char **paths) {{
    if (std::fread(lc_image, 1, {size}, stdin) != {size}) return 1;
    {call};
    std::FILE *out = std::fopen(paths[1], "wb");
    std::fwrite(lc_image, 1, {size}, out);
    if (const lc_fault *fault = lc_take_fault())
        std::fprintf(out, "%s\\n%s\\n  File \\"%s\\", line %d\\n  In thread (%d, %d, %d).", fault->type,
                     fault->message, fault->file, fault->line,
                     fault->thread[0], fault->thread[1], fault->thread[2]);
    return std::fclose(out);
}}
"""


def execute(command, **options):
    """The standard output of a command that must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=TIMEOUT, **options)
    if done.returncode:
        complaint = done.stderr.decode(errors="replace")[-4000:]
        raise ChildProcessError(f"{command[0]} ended with {done.returncode}:\n{complaint}")
    return done.stdout


def build(text, folder, *flags):
    """The path of the program that this C++ becomes."""
    source, program = Path(folder) / "program.cpp", Path(folder) / "program"
    source.write_text(text)
    execute(["g++", *FLAGS, *flags, source, "-o", program])
    return program


def run_dispatch(kernel, args, size):
    """Run a kernel on `args`, changing their arrays in place. Prints what it prints, and raises its fault."""
    sides = (*size, 1, 1)[:3] if isinstance(size, tuple | list) else (size, 1, 1)
    _run(kernel, args, sides)


def call(function, *args):
    """Call a function. Gives its number, or a list with an array of bytes for each compound result."""
    return _run(function, args, ())


class _Image:
    """Stretches of this process's memory, laid end to end."""

    def __init__(self, spans):
        self.stretches, self.size = [], 0
        for span in sorted(filter(None, spans), key=lambda span: span.start):
            if self.stretches and span.start <= self.stretches[-1][0].stop:
                last, at = self.stretches.pop()
                span = range(last.start, max(last.stop, span.stop))
            else:
                at = self.size + (span.start - self.size) % 16
            self.stretches.append((span, at))
            self.size = at + len(span)

    def offset(self, address):
        return next((at + address - span.start for span, at in self.stretches if address in span), 0)

    def read(self):
        data = bytearray(self.size)
        for span, at in self.stretches:
            data[at : at + len(span)] = ctypes.string_at(span.start, len(span))
        return data

    def write(self, span, data):
        ctypes.memmove(span.start, data[self.offset(span.start) :][: len(span)], len(span))


def _bytes_for(parameter):
    """An array over the memory of an argument, or new memory for a number or a result."""
    example = parameter.example
    if isinstance(example, lc.Buffer):
        return example
    if isinstance(parameter.source, Input):
        return lc.view(np.array([example], parameter.type.code))
    if example is None:
        return lc.view(np.zeros(-(-parameter.type.size // 8), "u8").view("u1")[: parameter.type.size])
    place, size = example._place_, parameter.type.size
    if isinstance(place.memory, bytearray):
        return lc.view(np.frombuffer(place.memory, "u1", size, place.offset))
    start = place.memory.address + place.offset
    return lc.view(np.frombuffer(place.memory.mapped(range(start, start + size)), "u1"))


def _run(function, args, sides):
    compiler = lc.Compiler("cpp")
    export = compiler.compile(function, tuple(args), name="exported")
    memory = {parameter: _bytes_for(parameter) for parameter in export.parameters}
    returned = lc.view(np.zeros(1, export.result.code if export.result else "u1"))
    image = _Image([array.span for array in (*memory.values(), returned)])
    passed = [
        f"lc_number<{type_name(p.type)}>({at})" if isinstance(p.source, Input) else f"lc_pointer{{{at}}}"
        for p, at in ((p, image.offset(array.words[0])) for p, array in memory.items())
    ]
    statement = f"exported({', '.join(passed + [str(int(side)) for side in sides])})"
    if export.result:
        statement = (
            f"*({type_name(export.result)} *)lc_pointer{{{image.offset(returned.words[0])}}} = {statement}"
        )
    with tempfile.TemporaryDirectory() as folder:
        program = build(compiler.output() + _MAIN.format(size=image.size, call=statement), folder)
        sys.stdout.write(execute([program, Path(folder) / "image"], input=image.read()).decode())
        data = (Path(folder) / "image").read_bytes()
    for array in [returned, *(array for p, array in memory.items() if p.source in export.program.written)]:
        image.write(array.span, data)
    if fault := data[image.size :].decode(errors="replace"):
        name, _, text = fault.partition("\n")
        cls = next(m.error for m in export.program.messages if m.error and m.error.__name__ == name)
        raise cls(text) if cls is lc.CompileError else cls.__new__(cls, text)
    if export.result:
        return returned[0]
    return [array.numpy() for p, array in memory.items() if p.example is None]
