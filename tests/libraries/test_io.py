"""Kernels that do I/O. The operations' own checks are in `test_io_operations`.

Compiling takes most of the time, so many cases share a kernel, and paths are relative to the working folder.
"""

import ctypes.util
import errno
import functools
import gc
import inspect
import math
import os
import pickle
import signal
import socket
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from io import StringIO
from pathlib import Path

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import io
from luisa_lang.io import server as io_server
from luisa_lang.io.operations import streams
from luisa_lang.io.service import Service
from tests.support.scripts import run_script

pytestmark = [pytest.mark.waits, pytest.mark.skipif(os.name != "posix", reason="grants need POSIX")]

LOOPBACK = "127.0.0.1"
LIBM = ctypes.util.find_library("m")
PATIENCE = 60  # seconds, which pass only if a test fails
FOR_EVER = 1000

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (inside := tmp_path.resolve() / "granted").mkdir()
    monkeypatch.chdir(inside)
    return inside


@pytest.fixture
def make_host(folder):
    with ExitStack() as hosts:
        usual = {"read": [folder], "write": [folder], "timeout": PATIENCE}
        yield lambda **grants: hosts.enter_context(io.Host(**usual | grants))


@pytest.fixture
def host(make_host):
    return make_host(listen=[(LOOPBACK, 0)])


def ints(device, values):
    return device.from_numpy(np.asarray(values, "i8"))


def whole_text(error):
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def assert_is_at(error, kernel, code, thread=None):
    """It names the one line of the kernel that holds `code`."""
    lines, first = inspect.getsourcelines(inspect.unwrap(kernel))
    (number,) = [first + at for at, line in enumerate(lines) if code in line]
    assert f'File "{__file__}", line {number}' in whole_text(error)
    assert thread is None or f"In thread ({thread}, 0, 0)." in whole_text(error)


def eventually(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.005)
    return holds()


@lc.kernel
def measure(host, sizes):
    i = lc.dispatch_id().x
    request = host.stat(f"in{i}.txt")
    sizes[i] = request.wait().size


def assert_is_usable(device, host):
    Path("in0.txt").write_text("abc")
    sizes = ints(device, [0])
    device.run(measure(host, sizes).dispatch(1))
    assert sizes[0] == 3


# The runtime


@slow
def test_the_sample_program(device, folder):
    host = io.Host(read=[folder], write=[folder])

    @lc.kernel(heap_size=4096)
    def copy(host, folder):
        i = lc.dispatch_id().x
        request = host.read(f"{folder}/in{i}.txt")  # returns at once
        host.write(f"{folder}/out{i}.txt", request.wait().upper()).wait()

    texts = [b"", b"hello", "naïve\r\n\0".encode(), bytes(range(256)) * 7]
    for i, text in enumerate(texts):
        (folder / f"in{i}.txt").write_bytes(text)
    device.run(copy(host, folder).dispatch(len(texts)))
    assert [(folder / f"out{i}.txt").read_bytes() for i in range(4)] == [text.upper() for text in texts]


@lc.kernel(heap_size=64)
def write_and_read(host, found):
    (x, y, z), (width, height, _) = lc.dispatch_id(), lc.dispatch_size()
    i = x + width * (y + height * z)
    host.write(f"{i}", f"{i * 7:08}")  # the read comes after it, even without a wait
    for digit in host.read(f"{i}").wait():
        found[i] = found[i] * 10 + digit - ord("0")


def check_write_and_read(device, host, size):
    count = math.prod(size)
    found = ints(device, [0] * count)
    device.run(write_and_read(host, found).dispatch(size))
    assert found.numpy().tolist() == [i * 7 for i in range(count)]
    assert sorted(map(int, os.listdir())) == list(range(count))


@slow
@pytest.mark.exhaustive
def test_16384_threads_each_write_and_read_a_file(device, host):
    check_write_and_read(device, host, (200 if device.name == "python" else 16_384,))


@pytest.mark.parametrize(("slots", "size"), [(1, (70,)), (3, (5, 4, 3))])
def test_more_requests_than_slots(device, make_host, slots, size):
    check_write_and_read(device, make_host(slots=slots), size)


@lc.kernel
def many_at_once(host, sizes):
    i, requests = lc.dispatch_id().x, lc.List[io.Request[io.Stat]]()
    nap = host.sleep(FOR_EVER)
    for j in range(sizes.shape[1]):
        host.append(f"{i}", "x")
        requests.append(host.stat(f"{i}"))
    for j in range(len(requests) - 1, -1, -1):
        sizes[i, j] = requests[j].wait().size
    assert requests[0].done() and not nap.done()


@slow
@pytest.mark.parametrize("slots", [1, 1024])
def test_a_threads_requests_act_in_order_and_are_collected_in_any(device, make_host, slots):
    sizes = ints(device, np.zeros((33, 10)))
    device.run(many_at_once(make_host(slots=slots), sizes).dispatch(33))
    assert sizes.numpy().tolist() == [list(range(1, 11))] * 33


@lc.kernel
def never_wait(host):
    i = lc.dispatch_id().x
    host.sleep(FOR_EVER)
    for j in range(5):
        host.append(f"out{i}", f"{j}")


def test_requests_never_waited_for_are_done_when_submit_returns(device, make_host):
    stream = device.create_stream().submit(never_wait(make_host(slots=2)).dispatch(40))
    assert [Path(f"out{i}").read_text() for i in range(40)] == ["01234"] * 40
    stream.synchronize()


def test_the_failure_of_a_request_never_waited_for_is_raised(device, host):
    os.mkdir("out2")
    with pytest.raises(IsADirectoryError) as caught:
        device.run(never_wait(host).dispatch(4))
    assert_is_at(caught.value, never_wait, "host.append", thread=2)
    assert Path("out3").read_text() == "01234"


@slow
@pytest.mark.parametrize("first", ["waited", "never waited"])
def test_commands_after_a_failed_one_do_no_io(device, host, first):
    os.mkdir("out0")
    failing = measure(host, ints(device, [0])) if first == "waited" else never_wait(host)
    with pytest.raises(OSError, match=r"in0\.txt|out0"):
        device.run([failing.dispatch(1), write_and_read(host, ints(device, [0])).dispatch(1)])
    assert os.listdir() == ["out0"]


@lc.kernel
def echo(host, listener):
    client = host.accept(listener).wait()
    host.send(client, host.receive(client).wait()).wait()
    host.close(client)


def exchange(port, message):
    with socket.create_connection((LOOPBACK, port), PATIENCE) as client, client.makefile("rb") as reply:
        client.sendall(message)
        return reply.read()


@slow
def test_a_client_is_answered_while_the_other_threads_wait(device, host):
    listener = host.listen(LOOPBACK, 0).wait()
    port, messages = host.port(listener).wait(), [b"client %d" % i for i in range(40)]
    with ThreadPoolExecutor(1) as clients:  # each connects only when the last has had its answer
        replies = clients.map(functools.partial(exchange, port), messages)
        device.run(echo(host, lc.i64(listener)).dispatch(len(messages)))
        assert list(replies) == messages


@slow
def test_a_thread_that_spins_on_an_atomic_lets_its_neighbour_do_io(device, host):
    @lc.kernel
    def relay(host, turn):
        i = lc.dispatch_size().x - 1 - lc.dispatch_id().x
        for _ in range(1 << 40):
            if lc.atomic_load(turn, 0, order="acquire") == i:
                host.append("log", f"{i} ").wait()
                lc.atomic_store(turn, 0, i + 1, order="release")
                break

    device.run(relay(host, ints(device, [0])).dispatch(4))
    assert Path("log").read_text() == "0 1 2 3 "


@slow
def test_python_threads_share_a_host(device, host):
    def launch(count):
        sizes = ints(device, [0] * count)
        for _ in range(5):
            device.run(measure(host, sizes).dispatch(count))
        return sizes.numpy().tolist()

    for i in range(8):
        Path(f"in{i}.txt").write_bytes(bytes(i))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(launch, [8, 5, 3])) == [list(range(count)) for count in (8, 5, 3)]


@slow
def test_each_host_of_a_kernel_has_its_own_grants(device, make_host):
    @lc.kernel
    def try_both(reader, writer, codes):
        for at, host in enumerate((writer, reader)):
            codes[at] = host.write("file", "x").error()
            codes[at + 2] = host.stat("file").error()

    codes = ints(device, [9] * 4)
    device.run(try_both(make_host(write=[]), make_host(read=[]), codes).dispatch(1))
    assert codes.numpy().tolist() == [0, errno.EACCES, errno.EACCES, 0]


# Errors


def test_a_host_error_is_the_same_oserror_at_the_line_that_waits(device, host):
    for i in (0, 1, 3):
        Path(f"in{i}.txt").touch()
    with pytest.raises(FileNotFoundError) as expected:
        os.stat("in2.txt")
    with pytest.raises(FileNotFoundError) as caught:
        device.run(measure(host, ints(device, [0] * 4)).dispatch(4))
    assert (caught.value.args, str(caught.value)) == (expected.value.args, str(expected.value))
    assert_is_at(caught.value, measure, "request.wait()", thread=2)
    assert_is_usable(device, host)


@slow
def test_an_error_can_be_tested_on_the_request(device, host):
    @lc.kernel
    def try_all(host, codes):
        requests = (
            host.read("missing"),
            host.read("."),
            host.read("../outside"),
            host.read("file", -1),
            host.free(99),
            host.read("file"),
        )
        for at, request in enumerate(requests):
            codes[at] = request.error()
            assert request.done() and request.error() == codes[at]
        codes[-2] = len(requests[-1].wait())
        codes[-1] = host.sleep(FOR_EVER).error(timeout=0.01)

    Path("file").write_text("abc")
    codes = ints(device, [9] * 8)
    device.run(try_all(host, codes).dispatch(1))
    expected = [errno.ENOENT, errno.EISDIR, errno.EACCES, -1, errno.EBADF, 0, 3, errno.ETIMEDOUT]
    assert codes.numpy().tolist() == expected


def twice(request):
    request.wait()
    request.wait()


ACTS = {
    "read": lambda host, n, data: host.read_into("../outside", data),
    "link": lambda host, n, data: host.stat("link"),
    "write": lambda host, n, data: host.write(f"../new{n}", "x"),
    "remove": lambda host, n, data: host.remove("../outside"),
    "run": lambda host, n, data: host.run(["true"]),
    "listen": lambda host, n, data: host.listen(LOOPBACK, n),
    "connect": lambda host, n, data: host.connect("localhost", n),
    "load": lambda host, n, data: host.load("libm.so.6"),
    "stdin": lambda host, n, data: host.read_input(),
    "read at": lambda host, n, data: host.read_into("file", data, n),
    "read size": lambda host, n, data: host.read("file", 0, n),
    "write at": lambda host, n, data: host.write("file", "x", n),
    "allocate": lambda host, n, data: host.allocate(n),
    "write memory": lambda host, n, data: host.write_memory(1, data, n),
    "read memory": lambda host, n, data: host.read_memory(1, 4, n),
    "handle": lambda host, n, data: host.send(n, "x"),
    "null": lambda host, n, data: host.stat("file\0"),
    "fifo": lambda host, n, data: host.read_into("fifo", data),
    "stride": lambda host, n, data: host.write("file", data[::2]),
}


@lc.kernel(heap_size=256)
def act(host, choice, n, data):
    for at, action in enumerate(tuple(ACTS.values())):
        if choice == at:
            action(host, n, data).wait()


def failure_of(device, host, name, n, cls):
    data = device.create_buffer(lc.u8, 8)
    with pytest.raises(cls) as caught:
        device.run(act(host, lc.i32(list(ACTS).index(name)), lc.i64(n), data).dispatch(1))
    assert f'File "{__file__}"' in whole_text(caught.value) and not data.numpy().any()
    return caught.value


@slow
@pytest.mark.parametrize(
    ("name", "grant"),
    [
        ("read", "read=['{}/outside']"),
        ("link", "read=['{}/outside']"),
        ("write", "write=['{}/new1']"),
        ("remove", "write=['{}/outside']"),
        ("run", "run=['true']"),
        ("listen", "listen=[('127.0.0.1', 1)]"),
        ("load", "load=['libm.so.6']"),
        ("stdin", "stdin=True"),
    ],
)
def test_a_refusal_names_the_grant(device, host, folder, name, grant):
    (folder.parent / "outside").write_text("secret")
    os.symlink("../outside", "link")
    error = failure_of(device, host, name, 1, PermissionError)
    assert f"io.Host({grant.format(folder.parent)})" in str(error)
    assert_is_at(error, act, ".wait()", thread=0)
    assert sorted(os.listdir("..")) == ["granted", "outside"]


@slow
def test_addresses_are_compared_after_resolving(device, make_host, monkeypatch):
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **more: look_up(LOOPBACK, *rest, **more))
    with socket.create_server((LOOPBACK, 0)) as server:
        port, choice = server.getsockname()[1], lc.i32(list(ACTS).index("connect"))
        host, data = make_host(connect=[(LOOPBACK, port)]), device.create_buffer(lc.u8, 8)
        device.run(act(host, choice, lc.i64(port), data).dispatch(1))
        server.settimeout(PATIENCE)
        server.accept()[0].close()


@slow
@pytest.mark.parametrize(
    ("name", "n", "cls", "message"),
    [
        ("read at", -1, ValueError, "the offset must be from 0"),
        ("read at", 2**63 - 1, ValueError, "the offset must be from 0"),
        ("read size", -2, ValueError, "the size must be from -1"),
        ("write at", -(2**63), ValueError, "the offset must be from 0"),
        ("allocate", -1, ValueError, "the size must be from 0"),
        ("allocate", 2**62, MemoryError, "memory_limit"),
        ("write memory", 9, ValueError, "8 bytes at offset 9 pass the end of a block of 16"),
        ("write memory", -1, ValueError, "the offset in a block of 16 bytes"),
        ("read memory", 13, ValueError, "13 bytes at offset 4 pass the end"),
        ("listen", 65_536, ValueError, "the port must be from 0 to 65535"),
        ("handle", 2**40, OSError, "never opened"),
        ("handle", 1, OSError, "a block of memory, not a connection"),
        ("null", 0, ValueError, "null byte"),
        ("fifo", 0, OSError, "Not a regular file"),
        ("stride", 0, ValueError, "side by side"),
        ("read size", 257, MemoryError, "heap_size"),
    ],
)
def test_what_a_kernel_sends_is_checked(device, host, name, n, cls, message):
    Path("file").write_bytes(b"a" * 1000)
    os.mkfifo("fifo")
    assert host.allocate(16).wait() == 1
    assert message in str(failure_of(device, host, name, n, cls))
    assert Path("file").read_bytes() == b"a" * 1000 and host.read_memory(1).wait() == bytes(16)


@slow
def test_a_result_is_collected_once(device, host):
    @lc.kernel
    def greedy(host):
        nothing, something = host.sleep(0), host.time()
        nothing.wait(), nothing.wait(), something.wait()
        something.wait()  # again

    with pytest.raises(RuntimeError, match="already been collected") as caught:
        device.run(greedy(host).dispatch(1))
    assert_is_at(caught.value, greedy, "# again")


@lc.kernel(heap_size=0)
def leave_uncollected(host, count, is_checked, waits_for_the_first):
    first = host.time()
    for _ in range(count):
        request = host.port(0)  # which fails
        if is_checked:
            request.error()
    if waits_for_the_first:
        first.wait()


@slow
def test_the_host_keeps_only_so_many_uncollected_requests(compiled_device, host, monkeypatch):
    def run(count, *flags):
        compiled_device.run(leave_uncollected(host, *map(lc.i32, (count, *flags))).dispatch(1))

    def start(service, job, afterwards):
        alive.add(job)
        counts.append(len(alive))
        return original(service, job, afterwards)

    alive, counts, original = weakref.WeakSet(), [], Service.start
    monkeypatch.setattr(Service, "start", start)
    monkeypatch.setattr(io_server, "_SPARE_REQUESTS", 10)
    run(500, True, False)
    assert len(counts) == 501 and max(counts) < 100
    run(9, True, True)
    with pytest.raises(RuntimeError, match="forgotten this request"):
        run(10, True, True)
    with pytest.raises(OSError, match="never opened"):  # an error is not forgotten with its request
        run(2**31 - 1, False, False)


def test_plain_pythons_requests_are_carried_out_before_the_host_ends(folder):
    def append_digits(host):
        for digit in "0123456789":
            host.append("digits", digit)

    with io.Host(write=[folder], listen=[(LOOPBACK, 0)]) as host:
        host.accept(host.listen(LOOPBACK, 0).wait())
        append_digits(host)
    assert Path("digits").read_text() == "0123456789"
    append_digits(io.Host(write=[folder]))  # which is dropped at once
    assert eventually(lambda: Path("digits").read_text() == "0123456789" * 2)
    with pytest.raises(FileNotFoundError), io.Host(write=[folder]) as host:
        host.write("no/file", "x")


def test_plain_pythons_requests_are_carried_out_before_python_exits(folder):
    script = """
        from luisa_lang import io
        host = io.Host(write=["."])
        for n in range(500):
            host.append("numbers", f"{n} ")
    """
    assert run_script(folder, script).stderr == ""
    assert Path("numbers").read_text().split() == [str(n) for n in range(500)]


def test_an_operation_on_an_array_does_not_outlast_its_wait(host, monkeypatch):
    def slow_write(stream, data):
        has_begun.set()
        time.sleep(0.05)  # longer than the time-out
        written.append(bytes(data))

    has_begun, written, data = threading.Event(), [], np.ones(3, "u1")
    monkeypatch.setattr(streams, "_write", slow_write)
    request = host.write_output(data)
    assert has_begun.wait(PATIENCE)
    assert (request.error(timeout=0), written) == (0, [b"\1\1\1"])


@lc.kernel(heap_size=100_000)
def copy_parts(host, sizes, repeats):
    i = lc.dispatch_id().x
    for _ in range(repeats):
        host.write(f"out{i}", host.read("file", i, sizes[i]).wait()[i % 3 :]).wait()


@slow
def test_strings_of_any_size_and_alignment_cross_whole(device, make_host):
    """The sizes lie around those of a word, a slot and an inbox."""
    sizes = [*range(18), *range(460, 470), 929, 65_535, 65_536, 65_537, 100_000]
    Path("file").write_bytes(data := np.random.default_rng(0).bytes(101_000))
    device.run(copy_parts(make_host(slots=4), ints(device, sizes), lc.i32(1)).dispatch(len(sizes)))
    for i, size in enumerate(sizes):
        assert Path(f"out{i}").read_bytes() == data[i : i + size][i % 3 :], size


@slow
def test_a_reply_larger_than_the_heap_or_what_is_left_of_it(device, host):
    Path("file").write_bytes(bytes(200_000))
    for size, repeats in [(-1, 1), (100_001, 1), (60_000, 2)][: 2 if device.name == "python" else 3]:
        with pytest.raises(MemoryError, match="heap_size") as caught:
            device.run(copy_parts(host, ints(device, [size]), lc.i32(repeats)).dispatch(1))
        assert_is_at(caught.value, copy_parts, "host.read", thread=0)
    assert_is_usable(device, host)


# Ending a kernel that waits


@lc.kernel
def doze(host, timeout):
    host.write("asleep", "")
    if timeout < 0:
        host.sleep(FOR_EVER).wait()  # with the host's timeout
    else:
        host.sleep(FOR_EVER).wait(timeout)


def test_a_timeout_ends_a_waiting_kernel(device, host, make_host):
    with pytest.raises(TimeoutError, match=r"`sleep` within 0\.05 s") as caught:
        device.run(doze(host, lc.f64(0.05)).dispatch(40))
    assert_is_at(caught.value, doze, ".wait(timeout)")
    assert_is_usable(device, host)
    with pytest.raises(TimeoutError, match=r"`sleep` within 0\.02 s") as caught:
        device.run(doze(make_host(timeout=0.02), lc.f64(-1)).dispatch(40))
    assert_is_at(caught.value, doze, "the host's timeout")


@slow
def test_an_accept_that_timed_out_takes_no_later_client(device, make_host):
    host = make_host(listen=[(LOOPBACK, 0)], timeout=0.5)
    listener = host.listen(LOOPBACK, 0).wait(PATIENCE)
    with pytest.raises(TimeoutError, match="accept"):
        device.run(echo(host, lc.i64(listener)).dispatch(40))
    assert host.accept(listener).error(0.01) == errno.ETIMEDOUT  # by now the others have been cancelled
    with socket.create_connection((LOOPBACK, host.port(listener).wait(PATIENCE)), PATIENCE) as client:
        host.send(host.accept(listener).wait(PATIENCE), "hello")
        assert client.recv(5) == b"hello"


def once_asleep(action):
    def watch():
        if eventually(Path("asleep").exists):
            action()

    (watcher := threading.Thread(target=watch)).start()
    return watcher


def test_ctrl_c_ends_a_waiting_kernel(device, host):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals go to the main thread")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a parent may have ignored it
    watcher = once_asleep(lambda: os.kill(os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            device.run(doze(host, lc.f64(-1)).dispatch(40))
    finally:
        watcher.join()
        signal.signal(signal.SIGINT, previous)
    assert_is_usable(device, host)


def test_shutting_the_host_down_ends_a_waiting_kernel(device, host, make_host):
    watcher = once_asleep(host.shut_down)
    with pytest.raises(OSError) as caught:
        device.run(doze(host, lc.f64(-1)).dispatch(40))
    watcher.join()
    assert caught.value.errno in (errno.ECANCELED, errno.EBADF)
    with pytest.raises(OSError, match="shut down"):
        assert_is_usable(device, host)
    assert_is_usable(device, make_host())


@slow
def test_a_fault_cancels_what_other_threads_wait_for(device, make_host):
    @lc.kernel
    def crash(host, data):
        if lc.dispatch_id().x == 0:
            host.run(["sh", "-c", "touch started; sleep 20; touch finished"]).error()
        else:
            while host.stat("started").error():
                host.sleep(0.01).wait()
            print("failing in thread", lc.dispatch_id().x)
            data[lc.dispatch_id().x] = 1

    host = make_host(run=["sh"])
    with pytest.raises(IndexError) as caught:
        device.run(crash(host, ints(device, [0])).dispatch(2))
    assert_is_at(caught.value, crash, "= 1", thread=1)
    assert os.listdir() == ["started"]
    assert_is_usable(device, host)


def test_a_host_is_collected_although_a_kernel_has_started_its_event_loop(device):
    @lc.kernel
    def nap(host):
        host.sleep(0.001).wait()

    device.run(nap(host := io.Host()).dispatch(1))
    reference = weakref.ref(host)
    del host
    assert eventually(lambda: (gc.collect(), reference())[1] is None)


def descriptors():
    return set(os.listdir("/dev/fd"))


@slow
def test_no_thread_or_descriptor_is_left_behind(device, folder):
    def use(is_shut):
        host = io.Host(read=[folder], write=[folder], listen=[(LOOPBACK, 0)], timeout=PATIENCE)
        host.listen(LOOPBACK, 0).wait()
        assert_is_usable(device, host)
        with pytest.raises(TimeoutError):
            device.run(doze(host, lc.f64(0.01)).dispatch(40))
        return host.shut_down() or host if is_shut else None

    def is_clean():
        gc.collect()
        return set(threading.enumerate()) <= threads and len(descriptors()) <= len(opened)

    use(is_shut=True)  # the device may keep what its first launch has opened
    threads, opened = set(threading.enumerate()), descriptors()
    kept = use(is_shut=True)
    assert eventually(is_clean), kept
    use(is_shut=False)
    assert eventually(is_clean)


# Operations


@slow
def test_files_and_folders(device, host, capsys):
    @lc.kernel
    def files(host):
        host.make_folder("d")
        host.write("d/é", "naïve\r\n")
        host.append("d/é", b"end")
        host.write(Path("d/b"), b"0123456789")
        host.write("d/b", "xy", 4)
        print(host.read("d/b").wait(), host.read("d/b", 3, 4).wait(), host.read("d/b", 99).wait())
        host.write("copy", host.read_text("d/é").wait()[2:])
        for name in host.list("d").wait():
            found = host.stat(f"d/{name}").wait()
            print(name, found.size, found.is_file, found.is_folder)
            host.remove(f"d/{name}")
        print(len(host.list("d").wait()), host.stat("d").wait().is_folder, host.stat("old").wait().modified)
        host.remove("d").wait()

    Path("old").touch()
    os.utime("old", (0, 1234.5))
    device.run(files(host).dispatch(1))
    expected = ["b'0123xy6789' b'3xy6' b''", "b 10 True False", "é 11 True False", "0 True 1234.5"]
    assert capsys.readouterr().out.splitlines() == expected
    assert sorted(os.listdir()) == ["copy", "old"] and Path("copy").read_bytes() == "ïve\r\nend".encode()


@slow
def test_buffers_are_read_into_and_written_from(device, host):
    @lc.kernel
    def double(host, values, step, counts):
        i = lc.dispatch_id().x
        part = values[i * step : (i + 1) * step]
        counts[i] = host.read_into("file", part, i * step * 4).wait()
        for j in range(len(part)):
            part[j] *= 2
        host.write("doubled", part[: counts[i] // 4], i * step * 4).wait()

    step = 100 if device.name == "python" else 1_200_000  # more than the host moves in one piece
    (numbers := np.arange(step * 5 // 2, dtype="i4")).tofile("file")
    values, counts = device.create_buffer(lc.i32, 4 * step), ints(device, [9] * 5)
    device.run(double(host, values, lc.i32(step), counts).dispatch(5))
    assert counts.numpy().tolist() == [4 * step, 4 * step, 2 * step, 0, 0]
    assert np.array_equal(values.numpy(), np.pad(numbers * 2, (0, step * 3 // 2)))
    assert np.array_equal(np.fromfile("doubled", "i4"), numbers * 2)


@slow
def test_standard_streams(device, make_host, monkeypatch, capsys):
    @lc.kernel
    def talk(host):
        name = host.input("Name? ").wait()
        host.write_output(f"Hello, {name} {len(name)}\n")
        host.write_error(host.read_input(3).wait())
        host.write_output(host.read_input().wait()).wait()
        host.input().wait()

    monkeypatch.setattr(sys, "stdin", StringIO("Zoë\nabcrest\n"))
    with pytest.raises(EOFError):
        device.run(talk(make_host(stdin=True)).dispatch(1))
    assert tuple(capsys.readouterr()) == ("Name? Hello, Zoë 3\nrest\n", "abc")


@slow
def test_commands_and_the_clock(device, make_host, capsys):
    @lc.kernel
    def command(host, times):
        i, script = lc.dispatch_id().x, 'cat; printf %s "$0" >&2; exit $1'
        times[i, 0] = host.time().wait()
        done = host.run(["sh", "-c", script, "$HOME; *", f"{i}"], input=f"to {i}").wait()
        print(done.status, done.output, done.errors)
        host.sleep(0.02).wait()
        times[i, 1] = host.time().wait()

    times, before = device.create_buffer(lc.f64, (3, 2)), time.time()
    device.run(command(make_host(run=["sh"]), times).dispatch(3))
    assert sorted(capsys.readouterr().out.splitlines()) == [f"{i} b'to {i}' b'$HOME; *'" for i in range(3)]
    assert all(before <= start < end - 0.01 < time.time() for start, end in times.numpy())


@slow
def test_both_ends_of_a_connection(device, make_host, capsys):
    @lc.kernel
    def call_out(host, port):
        listener = host.listen(LOOPBACK, 0).wait()
        server = host.connect(LOOPBACK, port).wait()
        host.send(server, f"{host.port(listener).wait()}")
        client = host.accept(listener).wait()
        print(host.receive(client, 2).wait(), host.receive(client).wait(), host.receive(client).wait())
        for handle in (listener, server, client):
            host.close(handle)
        print(host.accept(listener).error())

    def call_back():
        with server.accept()[0] as peer:
            with socket.create_connection((LOOPBACK, int(peer.recv(5))), PATIENCE) as client:
                client.sendall(b"hello")
            return peer.recv(1)

    with socket.create_server((LOOPBACK, 0)) as server, ThreadPoolExecutor(1) as pool:
        server.settimeout(PATIENCE)
        address, at_the_end = server.getsockname(), pool.submit(call_back)
        host = make_host(listen=[(LOOPBACK, 0)], connect=[address])
        device.run(call_out(host, lc.i32(address[1])).dispatch(1))
        assert at_the_end.result() == b""
    assert capsys.readouterr().out == f"b'he' b'llo' b''\n{errno.EBADF}\n"


@slow
def test_host_memory_and_c_functions(device, make_host, capsys):
    @lc.kernel
    def use_c(host, exponent, data):
        libm, block = host.load(LIBM).wait(), host.allocate(8).wait()
        x = data[0] + 11
        print(host.call(libm, "pow", lc.f64(x), 2.0, returns=lc.f64).wait())
        print(host.call(libm, "ldexpf", lc.f32(x), lc.i32(-3), returns=lc.f32).wait())
        print(host.call(libm, "lround", -(2.0**40), returns=lc.i64).wait())
        print(host.call(libm, "frexp", lc.f64(x), exponent, returns=lc.f64).wait(), exponent[0])
        host.call(libm, "modf", 2.5, io.Block(block))
        print(host.read_memory(block).wait())
        host.write_memory(block, "abc", 5)
        print(host.read_memory(block, 4, 3).wait(), host.read_memory_into(block, data[1:], 5).wait())
        host.free(block)
        host.close(libm)
        print(host.read_memory(block).error(), host.call(libm, "cos", 0.0).error())

    data = device.from_numpy(np.ones(6, "u1"))
    device.run(use_c(make_host(load=[LIBM]), device.create_buffer(lc.i32, 1), data).dispatch(1))
    expected = ["144.0", "1.5", str(-(2**40)), "0.75 4", str(np.float64(2).tobytes()), r"b'\x00ab' 3"]
    assert capsys.readouterr().out.splitlines() == [*expected, f"{errno.EBADF} {errno.EBADF}"]
    assert data.numpy().tobytes() == b"\1abc\1\1"


# With the rest of the language


@lc.kernel(block_size=8)
def sum_sizes(host, totals):
    i, sizes = lc.dispatch_id().x, lc.shared(lc.i64, 8)
    if i % 3:  # so that some are at the barrier while others wait for the host
        sizes[lc.thread_id().x] = host.stat(f"in{i}.txt").wait().size
    lc.sync_block()
    if lc.thread_id().x == 0:
        print("block", lc.block_id().x)
        host.write(f"sum{lc.block_id().x}", f"{sum(sizes)}").wait()
    lc.sync_grid()
    totals[i] = host.stat(f"sum{2 - lc.block_id().x}").wait().size


@slow
def test_io_with_barriers_shared_arrays_and_print(device, make_host, capsys):
    for i in range(24):
        Path(f"in{i}.txt").write_bytes(bytes(i * i))
    host, totals = make_host(slots=2), ints(device, [0] * 24)
    device.run(sum_sizes(host, totals).dispatch(24))
    sums = [str(sum(i * i for i in range(first, first + 8) if i % 3)) for first in (0, 8, 16)]
    assert [Path(f"sum{block}").read_text() for block in range(3)] == sums
    assert totals.numpy().tolist() == [len(text) for text in sums[::-1] for _ in range(8)]
    assert sorted(capsys.readouterr().out.splitlines()) == ["block 0", "block 1", "block 2"]

    os.remove("in13.txt")  # the others give up at both barriers
    with pytest.raises(FileNotFoundError) as caught:
        device.run(sum_sizes(host, totals).dispatch(24))
    assert_is_at(caught.value, sum_sizes, "in{i}.txt", thread=13)
    assert_is_usable(device, host)


def test_too_many_threads_are_refused(compiled_device, host):
    with pytest.raises(ValueError, match="1,048,576"):
        compiled_device.run(never_wait(host).dispatch(2**20 + 1))
    assert not os.listdir()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda host: (host.time().wait(), lc.warp_active_sum(1)), "cannot use warp operations"),
        (lambda host: io.Host(read=["/"]), "cannot grant itself anything"),
        (
            lambda host: host.read_into("file", lc.malloc(lc.u8, 4)),
            "only the arrays that the kernel was given",
        ),
        (lambda host: host.write("file", lc.shared(lc.u8, 4)), "only the arrays that the kernel was given"),
    ],
    ids=["warps", "a grant", "into the heap", "a shared array"],
)
def test_what_a_kernel_cannot_ask(host, body, message):
    @lc.kernel
    def kernel(host):
        body(host)

    with pytest.raises(lc.CompileError) as raised:
        kernel(host)
    assert message in raised.value.cause


def test_io_is_refused_outside_a_plain_launch(host):
    device = lc.Device("cpu")
    with pytest.raises(TypeError, match=r"io\.Host cannot be on a tape"), lc.Tape():
        device.run(never_wait(host).dispatch(1))
    with pytest.raises(lc.CompileError, match=r"only where an @lc\.kernel is launched"):
        lc.Compiler("cpp").compile(never_wait, example_inputs=(host,))
    with pytest.raises(TypeError, match="belongs to its process"):
        pickle.dumps(host)
    assert not os.listdir()
