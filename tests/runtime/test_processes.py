"""What takes a process of its own: signals, forks, threading layers and the command line."""

import importlib.util
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import luisa_lang as lc
from tests.support.scripts import run_script

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")

PRELUDE = """
import numpy as np
import luisa_lang as lc

@lc.kernel
def triangle(out, scale):
    i = lc.dispatch_id().x
    for j in range(i % 50):
        out[i] += j * scale

def is_right(scale):
    out, n = np.zeros(20_000, "i8"), np.arange(20_000) % 50
    lc.Device("cpu").run(triangle(out, scale).dispatch(len(out)))
    return np.array_equal(out, n * (n - 1) // 2 * scale)
"""


@pytest.fixture
def start(tmp_path):
    """Start Python on a script, or with other arguments. It is ended with the test."""
    started = []

    def launch(script="", arguments=("main.py",), **variables):
        (tmp_path / "main.py").write_text(PRELUDE + textwrap.dedent(script))
        paths = [str(Path(lc.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "NUMBA_NUM_THREADS": "2"} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-uB", *arguments], cwd=tmp_path, env=env, **pipes))
        return started[-1]

    yield launch
    for process in started:
        with process:
            process.kill()


def output(process):
    out, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    return out


@pytest.fixture(params=["omp", "workqueue", "tbb"])
def layer(request):
    module = {"omp": "omppool", "workqueue": "workqueue", "tbb": "tbbpool"}[request.param]
    pytest.importorskip(f"numba.np.ufunc.{module}", exc_type=ImportError)
    return request.param


@posix_only
@pytest.mark.slow
def test_ctrl_c_stops_any_cpu_dispatch_and_the_device_stays_usable(start, layer):
    script = """
        import signal, warnings
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a parent may have ignored it
        warnings.simplefilter("ignore", lc.KernelWarning)

        def many_threads(data):
            if data[lc.dispatch_id().x % 2] == 7:
                data[0] = 1
        def spin(data):
            while lc.atomic_load(data, 0) == 0:
                pass
        def idle(data):
            while True:
                pass
        def count(data):
            for j in range(1 << 62):
                data[1] = data[1] * 3 + j

        for function, size in [(many_threads, (1 << 30, 1 << 20)), (spin, 1000), (idle, 1), (count, 1)]:
            bound = lc.kernel(function)(np.zeros(2, "i8"))
            bound.assembly("cpu")
            try:
                print("running")
                lc.Device("cpu").run(bound.dispatch(size))
            except KeyboardInterrupt:
                print(function.__name__, is_right(2))
    """
    process = start(script, NUMBA_THREADING_LAYER=layer)
    for name in ("many_threads", "spin", "idle", "count"):
        assert process.stdout.readline() == "running\n"
        time.sleep(0.5)  # to get into the kernel; an earlier signal would stop it too
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == f"{name} True\n"
    output(process)


SPINNERS = """
import signal, threading, time, warnings
warnings.simplefilter("ignore", lc.KernelWarning)

def wait(flags):
    lc.atomic_store(flags, 0, 1)
    while lc.atomic_load(flags, 1) == 0:
        pass
    lc.atomic_add(flags, 2, 1)

def wait_and_pause(flags):
    wait(flags)
    lc.sync_grid()

def spin_until_a_signal(kernel, threads):
    def send():
        while not flags[0]:
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    flags[:] = 0
    threading.Thread(target=send, daemon=True).start()
    lc.Device("cpu").run(lc.kernel(kernel)(flags).dispatch(threads))

flags, cases = np.zeros(3, "i4"), [(wait, 1), (wait, 1000), (wait_and_pause, 4)]
"""


@posix_only
@pytest.mark.slow
def test_a_handler_of_ctrl_c_runs_during_a_dispatch_and_stops_it_only_by_raising(start, layer):
    script = """
        def release(*_):
            flags[1] = 1
            signal.signal(signal.SIGINT, release)  # which only the main thread may do

        signal.signal(signal.SIGINT, release)
        for kernel, threads in cases:
            spin_until_a_signal(kernel, threads)
            print(flags[2])

        signal.signal(signal.SIGINT, lambda *_: exit(7))
        for kernel, threads in cases:
            try:
                spin_until_a_signal(kernel, threads)
            except SystemExit as error:
                print(error.code, flags[2], is_right(2))
    """
    process = start(SPINNERS + textwrap.dedent(script), NUMBA_THREADING_LAYER=layer)
    assert output(process) == "1\n1000\n4\n" + "7 0 True\n" * 3


@posix_only
@pytest.mark.slow
def test_under_asyncio_the_second_ctrl_c_stops_a_compiled_loop(start):
    script = """
        import asyncio, os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)

        @lc.jit
        def spin(x, goal):
            while x != goal:
                x += 0.5

        def press_twice(task):
            time.sleep(0.2)  # to get into the loop; an earlier signal would do too
            os.kill(os.getpid(), signal.SIGINT)
            while not task.cancelling():
                time.sleep(0.001)
            print("cancelled")
            os.kill(os.getpid(), signal.SIGINT)

        async def main():
            spin(np.float64(0), np.float64(1))
            threading.Thread(target=press_twice, args=[asyncio.current_task()]).start()
            spin(np.float64(0), np.float64(0.1))

        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print("stopped", is_right(1))
    """
    assert output(start(script)) == "cancelled\nstopped True\n"


@posix_only
@pytest.mark.slow
def test_with_a_handler_of_ctrl_c_a_forked_child_and_an_exit_function_can_launch(start):
    script = """
        import atexit, os, signal

        signal.signal(signal.SIGINT, lambda *_: None)
        print(is_right(1))
        if (child := os.fork()) == 0:
            signal.alarm(50)
            os._exit(not is_right(1))
        atexit.register(lambda: print(os.waitpid(child, 0)[1], is_right(1)))
    """
    assert output(start(script)) == "True\n0 True\n"


@pytest.mark.slow
def test_python_threads_launch_at_once(start, layer):
    script = """
        import numba
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(4) as pool:
            print(*pool.map(lambda scale: all(is_right(scale) for _ in range(20)), range(1, 5)))
        print(numba.threading_layer())
    """
    assert output(start(script, NUMBA_THREADING_LAYER=layer)) == f"True True True True\n{layer}\n"


@posix_only
@pytest.mark.slow
def test_a_forked_child_can_launch(start, layer):
    script = """
        import os, signal

        print(is_right(1))
        if (child := os.fork()) == 0:
            signal.alarm(50)
            os._exit(0 if is_right(1) and is_right(np.int64(3)) else 1)
        print(os.waitpid(child, 0)[1], is_right(2))
    """
    assert output(start(script, NUMBA_THREADING_LAYER=layer)) == "True\n0 True\n"


@posix_only
@pytest.mark.slow
def test_serial_work_leaves_numbas_threads_to_a_forked_child(start):
    script = """
        import numba, os, signal

        def total(a):
            s = 0.0
            for i in numba.prange(len(a)):
                s += a[i]
            return s

        lc.Device("cpu").run(triangle(np.zeros(1, "i8"), 1).dispatch(1))
        print(lc.jit(parallel=False)(total)(np.ones(10)), bool(lc.Device("cpu").description))
        if (child := os.fork()) == 0:
            signal.alarm(50)
            print(numba.njit(parallel=True)(total)(np.ones(1000)), is_right(1))
            os._exit(0)
        print(os.waitpid(child, 0)[1])
    """
    assert output(start(script)) == "10.0 True\n1000.0 True\n0\n"


@pytest.mark.slow
def test_a_launch_lets_other_python_threads_run(start):
    script = """
        import threading, warnings
        warnings.simplefilter("ignore", lc.KernelWarning)

        @lc.kernel
        def wait(flags):
            lc.atomic_store(flags, 0, 1)
            while lc.atomic_load(flags, 1) == 0:
                pass

        def answer():
            while not flags[0]:
                pass
            flags[1] = 1

        flags = np.zeros(2, "i4")
        threading.Thread(target=answer, daemon=True).start()
        lc.Device("cpu").run(wait(flags).dispatch(1))
        print(*flags)
    """
    assert output(start(script)) == "1 1\n"


def test_without_the_names_that_only_posix_has(tmp_path):
    """Windows' two functions are stood in for. Its lack of `sched_yield` and `usleep` shows in the text."""
    script = """
        import asyncio, concurrent.futures.thread, ctypes, os, signal, socket
        import llvmlite.binding as llvm, numba, numpy as np

        for name in "O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_NOCTTY O_PATH pread preadv killpg geteuid".split():
            vars(os).pop(name, None)
        for module, name in [(os, "register_at_fork"), (signal, "SIGKILL"), (socket, "MSG_NOSIGNAL")]:
            vars(module).pop(name, None)

        import luisa_lang as lc
        from lowering.backends.cpu import system
        from lowering.backends.interface import backends
        from lowering.analysis.facts import NO_FACTS
        from luisa_lang import io

        @lc.kernel
        def nap(host):
            host.sleep(0.01).wait()

        system.IS_WINDOWS, yields = True, []
        stand_ins = {
            "SwitchToThread": ctypes.CFUNCTYPE(ctypes.c_int)(lambda: yields.append(1) or 0),
            "Sleep": ctypes.CFUNCTYPE(None, ctypes.c_uint)(lambda milliseconds: None),
        }
        for name, function in stand_ins.items():
            llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
        lc.Device("cpu").run((bound := nap(io.Host())).dispatch(2))
        text = bound.compiled.code(backends()["cpu"], NO_FACTS).llvm
        print(bool(yields), "@Sleep" in text, "sched_yield" in text, "usleep" in text)
        try:
            io.Host(read=["."])
        except NotImplementedError as error:
            print("POSIX" in str(error))
    """
    done = run_script(tmp_path, script)
    assert done.stdout == "True True False False\nTrue\n", done.stderr


@pytest.mark.slow
def test_without_source_columns_warps_around_a_while_loop_are_refused(start):
    script = """
        @lc.kernel
        def leave_in_turn(out):
            i, n = lc.dispatch_id().x, 0
            while True:
                if n == i % 2:
                    out[i] = lc.warp_active_sum(1)
                    break
                n += 1

        try:
            lc.Device("cpu").run(leave_in_turn(out := np.zeros(32, "i4")).dispatch(32))
            print(set(out.tolist()))
        except lc.CompileError as error:
            print("no_debug_ranges" in str(error))
    """
    assert output(start(script, arguments=["-X", "no_debug_ranges", "main.py"])) == "True\n"
    assert output(start(script)) == "{16}\n"


@pytest.mark.slow
def test_a_new_process_sees_an_edited_helper(start, tmp_path):
    script = """
        import helper

        @lc.kernel
        def apply(out):
            out[0] = helper.change(out[0])

        lc.Device("cpu").run(apply(out := np.array([10])).dispatch(1))
        print(out[0])
    """
    for operator, expected in [("+", "13\n"), ("*", "30\n")]:
        (tmp_path / "helper.py").write_text(f"def change(x):\n    return x {operator} 3\n")
        assert output(start(script)) == expected


def test_large_local_arrays_do_not_overflow_a_stack(start):
    script = """
        def scratch(out, size):
            items, i = lc.Array[lc.f64, size](), lc.dispatch_id().x
            items[i] = i
            out[i] = items[out[i] + i]

        for size in (1 << 8, 1 << 12, 1 << 15):
            out = np.zeros(200, "i4")
            try:
                lc.Device("cpu").run(lc.kernel(scratch)(out, size).dispatch(200))
                print(out.tolist() == list(range(200)))
            except lc.CompileError as error:
                print(size > 1 << 8 and "buffer" in str(error))
    """
    assert output(start(script)) == "True\n" * 3


def test_the_module_lists_devices_and_why_one_is_unusable(start):
    lines = output(start(arguments=["-m", "luisa_lang"], CUDA_VISIBLE_DEVICES="")).splitlines()
    assert lc.__version__ in lines[0]
    assert [line.split()[0] for line in lines[1:4]] == ["cpu", "python", "cuda"]
    assert "unusable" in lines[3]
    assert {line.split()[0].partition(":")[0] for line in lines[4:]} == {"vulkan", "metal", "dx12"}


ASK_FOR_CUDA = """
print(lc.Device().name, is_right(1))
try:
    lc.Device("cuda")
except lc.CudaUnavailable as error:
    print(error)
"""


@pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs the cuda extra")
def test_without_a_gpu(start):
    default, message = output(start(ASK_FOR_CUDA, CUDA_VISIBLE_DEVICES="")).splitlines()
    assert default == "cpu True"
    assert "NVIDIA GPU" in message and "driver" in message


@pytest.mark.every_python
def test_without_the_cuda_extra(start):
    default, message = output(
        start("import sys; sys.modules['numba_cuda'] = None" + ASK_FOR_CUDA)
    ).splitlines()
    is_supported = sys.platform != "darwin" and sys.version_info < (3, 15)
    assert default == "cpu True"
    assert ('pip install "luisa-lang[cuda]"' if is_supported else "Python 3.11 to 3.14") in message


@pytest.mark.slow
def test_workers_that_have_gone_to_sleep_join_the_next_launch(start):
    script = """
        import time

        for pause in (0, 0.0001, 0.0002, 0.01) * 50:
            assert is_right(1)
            time.sleep(pause)
        before = time.process_time()
        time.sleep(0.5)
        print(time.process_time() - before < 0.25)
    """
    assert output(start(script)) == "True\n"
