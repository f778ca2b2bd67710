"""The compiler's interface, its other back ends, the example and the manual."""

import ctypes
import re
import runpy
import shutil
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import luisa_lang as lc
from lowering.backends.cuda import numba_adapter
from tests.support.cpp_runner import FLAGS, build, execute

ROOT = Path(__file__).parents[2]
needs_gxx = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
needs_nvvm = pytest.mark.skipif(not numba_adapter.can_compile(), reason="needs NVVM")


@lc.func
def generic_add(a, b):
    return a + b


@lc.func
def halve(a, b):
    return a // b


PRIMES = lc.Array[lc.i32, 20](2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71)


@lc.kernel
def spread(grid, total, origin):
    x, y, _ = lc.dispatch_id()
    for k in range(x):
        grid[y, x] += halve(PRIMES[k] * origin.x, origin.y) + lc.sin(lc.f32(y))
    lc.atomic_add(total, 0, 1)


def several(backend):
    compiler = lc.Compiler(backend)
    compiler.compile(generic_add, example_inputs=(lc.f32(1.0), lc.f32(2.0)))
    compiler.compile(generic_add, (lc.float3(), 1.0), name="add_vector")
    compiler.compile(halve, (lc.i8(), lc.i8()), name="function0")
    for name, dtype in (("spread", "f4"), ("spread_wide", "f8")):
        compiler.compile(spread, (np.zeros((2, 2), dtype), np.zeros(1, "i4"), lc.int2()), name=name)
    return compiler


def test_output_writes_the_text_that_it_returns(tmp_path):
    compiler = several("cpp")
    text = compiler.output(tmp_path / "all.cpp")
    assert text == (tmp_path / "all.cpp").read_text() == compiler.output() == several("cpp").output()
    assert 'extern "C" float generic_add(float a, float b)' in text


def test_a_func_stays_one_function():
    def chain(x, y):
        for _ in lc.comptime(range(20)):
            x = halve(x, y)
        return x

    compiler = lc.Compiler()
    compiler.compile(chain, (lc.i32(), lc.i32()))
    compiler.compile(lambda x, y: halve(x, y) + 1, (lc.i32(), lc.i32()), name="once")
    text = compiler.output()
    assert len(re.findall(r"^static .*halve", text, re.M)) == 1
    assert text.count("if (!lc_fn_halve(") == 21


@needs_gxx
def test_exports_link_together_and_with_c(tmp_path):
    several("cpp").output(tmp_path / "first.cpp")
    several("cpp").header(tmp_path / "first.h")
    other = lc.Compiler()
    other.compile(lambda v, i: v[i], (lc.float3(), lc.i32()), name="component")
    other.header(tmp_path / "second.h")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "first.h"
        #include "second.h"
        int main(void) {
            struct lc_float3 v = {1, 2, 3};
            add_vector(&v, 0.5, &v);
            printf("%g %g %d ", generic_add(1, 2), component(&v, -1), lc_take_fault() == NULL);
            printf("%d ", function0(1, 0));
            printf("%s ", lc_take_fault()->type);
            component(&v, 3);
            printf("%s ", lc_take_fault()->type);
            printf("%d", lc_take_fault() == NULL);
        }
    """)
    execute(
        ["g++", "-xc", "-std=c11", "-Wall", "-Werror", "-c", tmp_path / "main.c", "-o", tmp_path / "main.o"]
    )
    program = build(other.output(), tmp_path, "-O2", tmp_path / "first.cpp", tmp_path / "main.o")
    assert execute([program]) == b"3 3.5 1 0 ZeroDivisionError IndexError 1"


def test_ir_has_each_entry():
    entries = re.findall(r"^entry (\w+)", several("ir").output(), re.M)
    assert entries == ["generic_add", "add_vector", "function0", "spread", "spread_wide"]


def test_llvm_is_one_module_that_runs():
    text = several("llvm").output()
    module = llvm.parse_assembly(text)
    module.verify()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    engine = llvm.create_mcjit_compiler(module, llvm.Target.from_default_triple().create_target_machine())
    engine.finalize_object()

    def run(name, result, *args):
        """Arrays are passed as pointers, and NumPy's scalars by value."""
        types = [ctypes.c_void_p if np.ndim(x) else np.ctypeslib.as_ctypes_type(x.dtype) for x in args]
        function = ctypes.CFUNCTYPE(result, *types)(engine.get_function_address(name))
        return function(*(x.ctypes.data if np.ndim(x) else x.item() for x in args))

    assert run("generic_add", ctypes.c_float, np.float32(1.5), np.float32(2)) == 3.5
    v, fault = np.array([1, 2, 3], "f4"), np.zeros(62, "i8")
    run("add_vector", None, v, np.float64(0.5), v)
    assert v.tolist() == [1.5, 2.5, 3.5]
    assert run("function0", ctypes.c_int8, np.int8(-7), np.int8(2), fault) == -4 and not fault.any()
    assert run("function0", ctypes.c_int8, np.int8(-7), np.int8(0), fault) == 0 and fault[0] == 1

    found, wanted, total = np.zeros((3, 5)), np.zeros((3, 5)), np.zeros(1, "i4")
    lc.Device("python").run(spread(wanted, total.copy(), lc.int2(-3, 2)).dispatch(5, 3))
    fault[:] = 0
    args = (found, *np.int32([3, 5]), total, np.int32(1), np.int32([-3, 2]))
    assert run("spread_wide", ctypes.c_bool, *args, *np.int32([5, 3, 1]), fault)
    np.testing.assert_allclose(found, wanted, rtol=1e-6)
    assert total[0] == 15 and not fault.any()
    assert not run("spread_wide", ctypes.c_bool, *args, *np.int32([5, 4, 1]), fault)
    assert fault[0] == 1 and fault[3:8].tolist() == [1, 3, 0, 3, 3]
    assert f"fault {fault[2]}: 'IndexError' 'index {{i32}} is out" in text.partition("spread_wide takes")[2]


@needs_nvvm
def test_ptx_has_each_entry():
    text = several("ptx").output()
    assert text.count(".version") == 1
    assert re.findall(r"\.visible \.entry (\w+)", text) == ["spread", "spread_wide"]
    assert re.findall(r"\.visible \.func .*?(\w+)\($", text, re.M) == [
        "generic_add",
        "add_vector",
        "function0",
    ]


def test_ptx_runs(gpu):
    from cuda.bindings import driver

    def checked(result):
        assert not result[0], result[0].name
        return result[-1]

    wanted = np.zeros((3, 5), "f4")
    lc.Device("python").run(spread(wanted, np.zeros(1, "i4"), lc.int2(-3, 2)).dispatch(5, 3))
    hosts = (np.zeros_like(wanted), np.zeros(1, "i4"), np.int32([-3, 2]), np.zeros(62, "i8"))
    grid, total, _, fault = buffers = [gpu.from_numpy(array) for array in hosts]
    at = [np.uint64([buffer.words[0]]) for buffer in buffers]
    args = [at[0], *np.int32([[3], [5]]), at[1], np.int32([1]), at[2], *np.int32([[5], [3], [1]]), at[3]]
    pointers = np.uint64([arg.ctypes.data for arg in args])
    code = np.frombuffer(several("ptx").output().encode() + b"\0", "u1")
    checked(driver.cuCtxPushCurrent(checked(driver.cuDevicePrimaryCtxRetain(0))))
    try:
        function = checked(
            driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(code.ctypes.data)), b"spread")
        )
        checked(driver.cuLaunchKernel(function, 2, 2, 1, 4, 2, 1, 0, 0, pointers.ctypes.data, 0))
        checked(driver.cuStreamSynchronize(0))
    finally:
        driver.cuCtxPopCurrent()
    np.testing.assert_allclose(grid.numpy(), wanted, rtol=1e-5)
    assert total[0] == 15 and not fault.numpy().any()


@pytest.mark.parametrize("backend", ["llvm", "ptx"])
def test_only_cpp_prints(backend):
    with pytest.raises(lc.CompileError, match="cannot print"):
        lc.Compiler(backend).compile(lambda x: print(x), (lc.i32(),), name="show")


@pytest.mark.parametrize(
    "name",
    ["", "2x", "a b", "é", "f\n", "f(){}", "class", "main", "sqrtf", "lc_x", "_X", "a__b", "int8_t", "NULL"],
)
def test_bad_names_are_refused(name):
    with pytest.raises(ValueError, match="choose another"):
        lc.Compiler().compile(generic_add, (1, 2), name=name)


def test_mistakes_are_refused_and_leave_the_compiler_usable():
    with pytest.raises(ValueError, match="'cpp', 'ir', 'llvm', 'ptx', 'wgsl', not 'metal'"):
        lc.Compiler("metal")
    with pytest.raises(ValueError, match="has a header"):
        several("ir").header()
    compiler = lc.Compiler()
    with pytest.raises(ValueError, match="nothing has been compiled"):
        compiler.output()
    compiler.compile(generic_add, (1, 2))
    before = compiler.output()
    mistakes = [
        (ValueError, "already taken", generic_add, (1.0, 2.0), None),
        (ValueError, "'<lambda>' is not a C identifier", lambda: 1, (), None),
        (TypeError, "must be a tuple", halve, lc.float2(), None),
        (TypeError, "missing a required argument: 'b'", halve, (1,), None),
        (TypeError, "not a builtin_function", len, (), None),
        (lc.CompileError, "cannot return a str", lambda: "text", (), "f"),
        (lc.CompileError, "cannot return an array", lambda a: a, (np.zeros(1),), "f"),
        (lc.CompileError, "not a kernel", lambda: lc.dispatch_id().x, (), "f"),
        (lc.CompileError, "kernel cannot return", lc.kernel(lambda: 1), (), "f"),
        (lc.CompileError, "copied at the call", lc.kernel(lambda v: v.__setitem__(0, 1)), (lc.int2(),), "f"),
    ]
    for error, text, *arguments in mistakes:
        with pytest.raises(error, match=text):
            compiler.compile(*arguments)
    assert compiler.output() == before


@needs_gxx
def test_the_example_runs_without_python(tmp_path, monkeypatch):
    folder = ROOT / "examples" / "export"
    monkeypatch.setattr(sys, "argv", ["export_particles.py", str(tmp_path)])
    example = runpy.run_path(str(folder / "export_particles.py"), run_name="__main__")
    sources = (tmp_path / "particles.cpp", folder / "main.cpp")
    execute(["g++", *FLAGS, "-O2", "-I", tmp_path, *sources, "-o", tmp_path / "particles"])
    *lines, last = execute([tmp_path / "particles"]).decode().splitlines()
    assert last == "IndexError in thread 4: index 4 is out of range for length 4"

    device, gravity = lc.Device("python"), lc.float3(0, -9.8, 0)
    particles = device.create_buffer(example["Particle"], 4)
    for i in range(4):
        particles[i] = example["Particle"](lc.float3(0, 2**i, 0), lc.float3(1, 0, 0))
    for _ in range(300):
        device.run(example["advance"](particles, gravity, lc.f32(0.01)).dispatch(4))
    wanted = [[float(x) for x in (p.position.y, p.bounces, example["energy"](p, gravity))] for p in particles]
    np.testing.assert_allclose([list(map(float, line.split()[1::2])) for line in lines], wanted, atol=2e-3)


def test_the_manual_runs():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guide/export.md").read_text(), re.S)
    assert blocks
    exec("\n".join(blocks), {})
