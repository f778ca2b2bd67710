"""The host's half of kernel I/O, called with plain values and without a kernel."""

import asyncio
import ctypes.util
import errno
import functools
import inspect
import io
import os
import re
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from luisa_lang.io.operations import OPERATIONS, Block, Grants, Mode, Resources, TooLong

pytestmark = [pytest.mark.waits, pytest.mark.skipif(os.name != "posix", reason="grants need POSIX")]

LIMIT = 2**24
LOOPBACK, OTHER_LOOPBACK = "127.0.0.1", "127.0.0.2"


@pytest.fixture
def grant():
    """`grant(**grants)` gives an object with each operation as a method."""
    opened = []

    def make(memory_limit=1000, **grants):
        resources = Resources(Grants(**grants), memory_limit)
        opened.append(resources)
        bound = {name: functools.partial(op.function, resources) for name, op in OPERATIONS.items()}
        return SimpleNamespace(resources=resources, **bound)

    yield make
    for resources in opened:
        resources.close()


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 20))

    return run


async def waiting(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0.005)
    assert not task.done()
    return task


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


class Pieces:
    """A target that is filled by several threads."""

    def __init__(self, nbytes):
        self.nbytes, self.data = nbytes, bytearray(nbytes)

    def fill(self, read):
        with ThreadPoolExecutor(2) as pool:
            view = memoryview(self.data)
            return sum(pool.map(lambda at: read(view[at : at + 3], at), range(0, self.nbytes, 3)))


def test_only_coroutines_are_marked_async():
    for operation in OPERATIONS.values():
        assert inspect.iscoroutinefunction(operation.function) == (operation.mode is Mode.ASYNC)


# Grants


@pytest.mark.parametrize(
    "grants, error",
    [
        ({"read": True}, TypeError),
        ({"read": [3]}, TypeError),
        ({"write": ""}, ValueError),
        ({"write": ["a\0b"]}, ValueError),
        ({"load": [""]}, ValueError),
        ({"run": ["no-such-program-anywhere"]}, FileNotFoundError),
        ({"run": [[]]}, ValueError),
        ({"run": [["echo", ..., "a"]]}, ValueError),
        ({"run": [["echo", 3]]}, TypeError),
        ({"listen": "localhost:80"}, TypeError),
        ({"listen": [("", 80)]}, ValueError),
        ({"listen": [(LOOPBACK, 65536)]}, ValueError),
        ({"connect": [(LOOPBACK, "80")]}, TypeError),
        ({"connect": [(LOOPBACK, 0)]}, ValueError),
        ({"stdin": "no"}, TypeError),
    ],
)
def test_a_bad_grant_is_named(grants, error):
    with pytest.raises(error, match=next(iter(grants))):
        Grants(**grants)


@on_a_loop
async def test_nothing_is_allowed_unless_granted(grant, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **kwargs: pytest.fail("looked a name up"))
    host, path = grant(), str(tmp_path / "a")
    reading, writing = f"read=[{path!r}]", f"write=[{path!r}]"
    for name, arguments, needed in [
        ("read", (path, 0, -1, LIMIT), reading),
        ("read_text", (path, LIMIT), reading),
        ("read_into", (path, Pieces(1), 0), reading),
        ("list", (path, LIMIT), reading),
        ("stat", (path,), reading),
        ("write", (path, "x", None), writing),
        ("append", (path, "x"), writing),
        ("remove", (path,), writing),
        ("make_folder", (path,), writing),
        ("input", ("", LIMIT), "stdin=True"),
        ("read_input", (1, LIMIT), "stdin=True"),
        ("run", (["echo"], b"", LIMIT), "run=['echo']"),
        ("listen", (LOOPBACK, 0), "listen=[('127.0.0.1', 0)]"),
        ("connect", ("localhost", 0), "connect=[('localhost', 0)]"),
        ("load", (path,), f"load=[{path!r}]"),
    ]:
        with pytest.raises(PermissionError) as refusal:
            await getattr(host, name)(*arguments)
        assert str(refusal.value).endswith(f"needs io.Host({needed})")
    assert not list(tmp_path.iterdir())


# Files


@pytest.fixture
def folder(tmp_path):
    """The granted folder is `b`, and `bc/secret` is outside it."""
    for name in ("b", "bc"):
        (tmp_path / name).mkdir()
    (tmp_path / "bc/secret").write_text("secret")
    (tmp_path / "b/digits").write_text("0123456789")
    return tmp_path / "b"


@pytest.fixture
def host(grant, folder):
    return grant(read=str(folder), write=folder)


def test_writing_and_reading(host, folder):
    path = folder / "new"
    assert host.write(path, b"ab", 2) == 2
    assert host.write(os.fsencode(path), "c", 0) == 1
    assert host.append(str(path), "é\udcff") == 3
    assert host.read(path, 0, -1, 7) == b"c\0ab\xc3\xa9\xff"
    assert host.read(path, 2, 2, 2) == b"ab"
    assert host.read(path, 6, 2**62, 1) == b"\xff"
    assert host.read(path, 2**62, -1, 0) == host.read(path, 0, 0, 0) == b""
    with pytest.raises(UnicodeDecodeError):
        host.read_text(path, LIMIT)
    host.write(path, "é\r\n", None)
    assert host.read_text(path, LIMIT) == "é\r\n"
    for array in (np.arange(6.0).reshape(2, 3), np.arange(6)[::2], np.zeros((0, 2))):
        assert host.write(path, array, None) == array.nbytes
        assert path.read_bytes() == array.tobytes()


@pytest.mark.parametrize("size, offset, expected", [(4, 1, b"1234"), (20, 3, b"3456789"), (5, 99, b"")])
def test_reading_into_a_target(host, folder, size, offset, expected):
    target = Pieces(size)
    assert host.read_into(folder / "digits", target, offset) == len(expected)
    assert target.data == expected.ljust(size, b"\0")


def test_folders(host, folder):
    host.make_folder(f"{folder}/a/")
    assert host.list(folder, LIMIT) == ["a", "digits"]
    assert host.stat(folder / "a")[1:3] == (True, False)
    assert host.stat(folder / "digits") == (10, False, True, (folder / "digits").stat().st_mtime)
    with pytest.raises(FileExistsError):
        host.make_folder(folder / "a")
    with pytest.raises(OSError, match="not empty"):
        host.remove(folder)
    host.remove(folder / "a")
    host.remove(folder / "digits")
    assert host.list(folder, 0) == []


@pytest.mark.parametrize(
    "path",
    ["new/", "new/.", "digits/", "digits/.", "digits/../digits", "no/../digits", "./digits", "a//../new"],
)
def test_a_path_means_what_it_does_to_python(host, folder, monkeypatch, path):
    def outcome(action):
        Path("digits").write_text("0123456789")
        Path("new").unlink(missing_ok=True)
        try:
            action()
        except OSError:
            return "fails", sorted(os.listdir()), Path("digits").read_text()
        return "works", sorted(os.listdir()), Path("digits").exists() and Path("digits").read_text()

    def write(mode):
        with open(path, mode) as file:
            file.write("x")

    monkeypatch.chdir(folder)
    os.mkdir("a")
    for ours, pythons in [
        (lambda: host.write(path, "x", None), lambda: write("w")),
        (lambda: host.append(path, "x"), lambda: write("a")),
        (lambda: host.read(path, 0, -1, LIMIT), lambda: open(path).close()),
        (lambda: host.stat(path), lambda: os.stat(path)),
        (lambda: host.remove(path), lambda: os.remove(path)),
    ]:
        assert outcome(ours) == outcome(pythons)


def test_a_folder_may_be_named_with_a_slash(host, folder):
    with pytest.raises(IsADirectoryError):
        host.write(f"{folder}/new/", "x", None)
    host.make_folder(f"{folder}/new/")
    assert host.stat(f"{folder}/new/").is_folder and host.list(f"{folder}/new/", LIMIT) == []
    host.remove(f"{folder}/new/")
    assert os.listdir(folder) == ["digits"]


def test_errors_name_the_path_as_given(host, folder, monkeypatch):
    monkeypatch.chdir(folder)
    os.symlink("loop", "loop")
    for path, number in [
        ("missing", errno.ENOENT),
        (b"missing/file", errno.ENOENT),
        ("", errno.ENOENT),
        ("../b", errno.EISDIR),
        ("digits/file", errno.ENOTDIR),
        ("loop", errno.ELOOP),
        ("a/" * 5000, errno.ENAMETOOLONG),
    ]:
        with pytest.raises(OSError) as caught:
            host.read(path, 0, -1, LIMIT)
        assert (caught.value.errno, caught.value.filename) == (number, path)


def test_paths_are_checked_after_resolving(host, folder):
    secret = folder.parent / "bc/secret"
    (folder / "to_file").symlink_to(secret)
    (folder / "to_folder").symlink_to(secret.parent)
    (folder / "dangling").symlink_to("../bc/new")
    (folder / "inside").symlink_to("digits")
    for path in (secret, "../bc/secret", "to_file", "to_folder/secret", "to_folder/../new", "dangling", ".."):
        with pytest.raises(PermissionError):
            host.read(folder / path, 0, -1, LIMIT)
        with pytest.raises(PermissionError):
            host.write(folder / path, "x", None)
        with pytest.raises(PermissionError):
            host.stat(folder / path)
    with pytest.raises(PermissionError):
        host.remove(folder / "to_folder/secret")
    with pytest.raises(OSError):
        host.remove(folder / "..")
    assert host.read_text(folder / "to_folder/../b/inside", LIMIT) == "0123456789"
    for link in ("to_file", "to_folder/", "dangling", "inside"):
        host.remove(f"{folder}/{link}")
    assert os.listdir(folder) == ["digits"]
    assert os.listdir(secret.parent) == ["secret"] and secret.read_text() == "secret"


@pytest.mark.parametrize("swapped, target", [("sub", "bc"), ("sub/secret", "bc/secret")])
@pytest.mark.parametrize("name, rest", [("read", (0, -1, LIMIT)), ("write", ("x", None)), ("stat", ())])
def test_a_link_swapped_in_after_the_check_is_not_followed(host, folder, swapped, target, name, rest):
    (folder / "sub").mkdir()
    (folder / "sub/secret").touch()
    check = host.resources.grants.check_path

    def check_and_swap(*arguments):
        check(*arguments)
        (folder / swapped).rename(folder / "moved")
        (folder / swapped).symlink_to(folder.parent / target)

    host.resources.grants.check_path = check_and_swap
    with pytest.raises(OSError) as caught:
        getattr(host, name)(folder / "sub/secret", *rest)
    assert caught.value.errno in (errno.ELOOP, errno.ENOTDIR)
    assert (folder.parent / "bc/secret").read_text() == "secret"


def test_a_grant_of_one_file_is_fixed_when_it_is_made(grant, folder, monkeypatch):
    monkeypatch.chdir(folder)
    host = grant(write=["out"])
    host.write("out", "x", None)
    with pytest.raises(PermissionError, match="read="):
        host.read("out", 0, -1, LIMIT)
    with pytest.raises(PermissionError):
        host.write("out2", "x", None)
    monkeypatch.chdir(folder.parent)
    with pytest.raises(PermissionError):
        host.write("out", "x", None)


def test_bad_arguments_leave_the_file_alone(host, folder):
    path = folder / "digits"
    for offset, size in [(-1, 1), (2**63 - 1, 1), (0, -2), (0, 2**64)]:
        with pytest.raises(ValueError):
            host.read(path, offset, size, LIMIT)
    for offset in (-1, 2**64):
        with pytest.raises(ValueError):
            host.write(path, "x", offset)
        with pytest.raises(ValueError):
            host.read_into(path, Pieces(1), offset)
    with pytest.raises(ValueError, match="null byte"):
        host.write(f"{path}\0.txt", "x", None)
    for arguments in [(path, 5, None), (path, "x", 1.0), (1, "x", None)]:
        with pytest.raises(TypeError):
            host.write(*arguments)
    assert path.read_text() == "0123456789"


def test_a_result_that_cannot_fit_is_not_read(host, folder):
    os.truncate(folder / "digits", 2**36)
    with pytest.raises(TooLong, match="heap_size") as caught:
        host.read(folder / "digits", 1, -1, 2**35)
    assert caught.value.size == 2**36 - 1
    with pytest.raises(TooLong):
        host.list(folder, 5)


def test_a_file_that_reports_no_size(host, folder, monkeypatch):
    fstat = os.fstat
    with monkeypatch.context() as patch:
        patch.setattr(os, "fstat", lambda file: SimpleNamespace(st_mode=fstat(file).st_mode, st_size=0))
        assert host.read_text(folder / "digits", 10) == "0123456789"
        with pytest.raises(TooLong):
            host.read_text(folder / "digits", 9)


def test_a_fifo_is_refused_at_once(host, folder):
    os.mkfifo(folder / "fifo")
    with pytest.raises(OSError, match="Not a regular file"):
        host.read(folder / "fifo", 0, -1, LIMIT)
    with pytest.raises(OSError):
        host.write(folder / "fifo", "x", None)


# Standard streams


def test_output_keeps_its_bytes_and_its_place(grant, capsysbinary):
    host = grant()
    print("first", end="")
    assert (host.write_output(b"\xff\n"), host.write_error("é")) == (2, 2)
    assert capsysbinary.readouterr() == (b"first\xff\n", "é".encode())


def test_output_to_a_stream_of_text(grant, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    grant().write_output("é".encode())
    assert sys.stdout.getvalue() == "é"


@pytest.fixture(params=["pipe", "terminal"])
def keyboard(request, monkeypatch):
    """The other end of standard input."""
    reader, writer = os.pipe() if request.param == "pipe" else reversed(os.openpty())
    with open(reader, encoding="utf-8") as stdin, open(writer, "wb", buffering=0) as keys:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield keys


@pytest.mark.parametrize("kind", ["file", "text"])
@on_a_loop
async def test_input_that_is_all_there(grant, tmp_path, monkeypatch, capsys, kind):
    text, host = "é\n\nlong line\nabcdef\nlast", grant(stdin=True)
    (tmp_path / "in").write_bytes(text.encode())
    with open(tmp_path / "in", encoding="utf-8") if kind == "file" else io.StringIO(text) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert [await host.input("? ", 2), await host.input("", 0)] == ["é", ""]
        with pytest.raises(TooLong):
            await host.input("", 4)
        assert await host.input("", 9) == "long line"
        assert await host.read_input(3, 3) == b"abc"
        with pytest.raises(TooLong):
            await host.read_input(-1, 7)
        assert [await host.input("", LIMIT), await host.input("", LIMIT)] == ["def", "last"]
        assert await host.read_input(-1, LIMIT) == b""
        with pytest.raises(EOFError):
            await host.input("", LIMIT)
    assert capsys.readouterr().out == "? "


@on_a_loop
async def test_a_cancelled_input_swallows_nothing(grant, keyboard):
    host = grant(stdin=True)
    keyboard.write(b"ha")
    await cancel(await waiting(host.input("", LIMIT)))
    first, second = await waiting(host.input("", LIMIT)), await waiting(host.read_input(3, LIMIT))
    keyboard.write(b"lf\n\xfe\xfd\n")
    assert (await first, await second) == ("half", b"\xfe\xfd\n")
    await cancel(await waiting(host.input("", LIMIT)))
    keyboard.write(b"for Python\n")
    assert os.get_blocking(sys.stdin.fileno()) and sys.stdin.readline() == "for Python\n"


@on_a_loop
async def test_input_takes_turns_with_python(grant, keyboard):
    host = grant(stdin=True)
    keyboard.write(b"1\n2\n3\n4\n")
    lines = [await host.input("", LIMIT), sys.stdin.readline(), await host.input("", LIMIT), next(sys.stdin)]
    assert lines == ["1", "2\n", "3", "4\n"]
    last = await waiting(host.input("", LIMIT))
    keyboard.write(b"\x04") if keyboard.isatty() else keyboard.close()
    with pytest.raises(EOFError):
        await last


# Processes


@on_a_loop
async def test_commands(grant, tmp_path):
    host, data = grant(run=["echo", "cat", "sh"]), os.urandom(2**20)
    text = f"$HOME; touch {tmp_path}/made `id` * | >x"
    assert await host.run(["echo", text], b"", LIMIT) == (0, f"{text}\n".encode(), b"")
    assert await host.run((b"cat",), data, len(data)) == (0, data, b"")
    assert await host.run(["cat"], b"", 0) == (0, b"", b"")
    assert await host.run(["sh", "-c", "echo no >&2; exit 3"], data, LIMIT) == (3, b"", b"no\n")
    for command, error in [("echo hi", TypeError), ([], ValueError), (["echo", "a\0b"], ValueError)]:
        with pytest.raises(error):
            await host.run(command, b"", LIMIT)
    assert not list(tmp_path.iterdir())


@on_a_loop
async def test_a_grant_can_limit_a_programs_arguments(grant):
    host = grant(run=[["echo", "a.b", re.compile(r"\d+")], ("echo", "more", ...), ["true"]])
    for arguments in (["a.b", "12"], ["more"], ["more", "x", "y"]):
        assert (await host.run(["echo", *arguments], b"", LIMIT)).output.decode().split() == arguments
    assert (await host.run(["true"], b"", LIMIT)).status == 0
    refused = [[], ["a.b"], ["axb", "1"], ["a.b", "1x"], ["a.b", "1\n"], ["a.b", "1", "2"], ["x", "more"]]
    for command in [*(["echo", *arguments] for arguments in refused), ["true", "more"]]:
        with pytest.raises(PermissionError, match=re.escape(f"io.Host(run={[command]!r})")):
            await host.run(command, b"", LIMIT)
        assert (await grant(run=[command]).run(command, b"", LIMIT)).status == 0


@on_a_loop
async def test_a_program_is_found_when_it_is_granted(grant, tmp_path, monkeypatch):
    host = grant(run="echo")
    (tmp_path / "echo").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "echo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (await host.run(["echo"], b"", LIMIT)).status == 0
    with pytest.raises(PermissionError):
        await host.run([tmp_path / "echo"], b"", LIMIT)


@on_a_loop
async def test_endless_output_is_cut_short(grant):
    with pytest.raises(TooLong):
        await grant(run="yes").run(["yes"], b"", 1000)


@on_a_loop
async def test_cancelling_a_command_kills_its_children_too(grant, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    command = ["sh", "-c", '(echo started; exec sleep 60) > "$0" & wait', tmp_path / "fifo"]
    task = await waiting(grant(run="sh").run(command, b"", LIMIT))
    with open(tmp_path / "fifo") as held_by_child:
        assert held_by_child.readline() == "started\n"
        start = time.monotonic()
        await cancel(task)
        assert held_by_child.read() == "" and time.monotonic() - start < 30


# Sockets


@pytest.fixture
def net(grant):
    server = grant(listen=(LOOPBACK, 0))
    listener = server.listen(LOOPBACK, 0)
    port = server.port(listener)
    client = grant(connect=[(LOOPBACK, port)])

    async def pair():
        near = await client.connect(LOOPBACK.encode(), port)
        return near, await server.accept(listener)

    return SimpleNamespace(server=server, client=client, listener=listener, port=port, pair=pair)


@on_a_loop
async def test_large_sends_arrive_whole_and_unmixed(net):
    near, far = await net.pair()
    parts, received = [os.urandom(2**22), os.urandom(2**22)], bytearray()
    sends = asyncio.gather(*(net.client.send(near, part) for part in parts))
    while len(received) < 2**23:
        received += await net.server.receive(far, 2**62, LIMIT)
    assert await sends == [2**22] * 2 and received == b"".join(parts)
    await net.client.close(near)
    assert await net.server.receive(far, 1, LIMIT) == b""
    with pytest.raises(ConnectionError):
        for _ in range(100):
            await net.server.send(far, parts[0])


@on_a_loop
async def test_clients_go_to_waiting_threads_in_order(net):
    tasks = [asyncio.create_task(net.server.accept(net.listener)) for _ in range(30)]
    await asyncio.sleep(0)
    await cancel(tasks.pop(0))
    await cancel(tasks.pop(7))
    for number in range(len(tasks)):
        await net.client.send(await net.client.connect(LOOPBACK, net.port), bytes([number]))
    for number, task in enumerate(tasks):
        assert await net.server.receive(await task, 9, LIMIT) == bytes([number])


@on_a_loop
async def test_a_cancelled_or_refused_receive_loses_nothing(net):
    near, far = await net.pair()
    task = await waiting(net.server.receive(far, 9, LIMIT))
    await net.client.send(near, "hello")
    await cancel(task)
    with pytest.raises(TooLong):
        await net.server.receive(far, 9, 4)
    assert [await net.server.receive(far, 2, 4), await net.server.receive(far, 9, 4)] == [b"he", b"llo"]


@pytest.mark.parametrize("all_at_once", [False, True])
@on_a_loop
async def test_closing_ends_the_waits_and_frees_the_port(net, grant, all_at_once):
    server, (_, far) = net.server, await net.pair()
    waits = [server.accept(net.listener), server.accept(net.listener), server.receive(far, 1, LIMIT)]
    tasks = [await waiting(wait) for wait in [*waits, server.send(far, bytes(2**25))]]
    if all_at_once:
        await asyncio.to_thread(server.resources.close)
    else:
        await server.close(far)
        await server.close(net.listener)
    for error in await asyncio.gather(*tasks, return_exceptions=True):
        assert error.errno == errno.EBADF
    grant(listen=[(LOOPBACK, net.port)]).listen(LOOPBACK, net.port)


@on_a_loop
async def test_addresses_and_handles_are_checked(net):
    _, far = await net.pair()
    with pytest.raises(PermissionError):
        net.server.listen(LOOPBACK, net.port)
    with pytest.raises(PermissionError):
        await net.client.connect(LOOPBACK, 0)
    with pytest.raises(ValueError):
        await net.client.connect(LOOPBACK, net.port + 65536)
    with pytest.raises(ValueError):
        await net.server.receive(far, -1, LIMIT)
    with pytest.raises(OSError, match="is a listening socket, not a connection"):
        await net.server.send(net.listener, "x")
    with pytest.raises(OSError, match="not a block of memory"):
        net.server.free(far)
    await net.server.close(net.listener)
    with pytest.raises(ConnectionRefusedError):
        await net.client.connect(LOOPBACK, net.port)


@pytest.fixture
def resolver(monkeypatch):
    """Answers each lookup of a name with its next list of addresses. No lookup leaves the process."""

    def look_up(host, port, *_, **__):
        if host != LOOPBACK:
            fake.asked.append(host)
        if not (found := [host] if host == LOOPBACK else fake.answers[host].pop(0)):
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (ip, port)) for ip in found]

    fake = SimpleNamespace(answers={}, asked=[])
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return fake


@pytest.fixture
def other_server(net):
    """On another loopback address, with the same port. No client may reach it."""
    try:
        server = socket.create_server((OTHER_LOOPBACK, net.port))
    except OSError:
        pytest.skip("needs a second loopback address")
    with server:
        yield
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@on_a_loop
async def test_a_name_connects_only_to_the_granted_address_that_was_checked(net, resolver, other_server):
    resolver.answers["a.test"] = [[OTHER_LOOPBACK, LOOPBACK], [OTHER_LOOPBACK], []]
    await net.client.connect("a.test", net.port)
    await net.server.accept(net.listener)
    for _ in range(2):
        with pytest.raises(PermissionError, match=re.escape(f"connect=[('a.test', {net.port})]")):
            await net.client.connect("a.test", net.port)
    with pytest.raises(PermissionError):
        await net.client.connect("unasked.test", 0)
    assert resolver.asked == ["a.test"] * 3


@on_a_loop
async def test_a_granted_name_is_resolved_once(net, grant, resolver, other_server):
    resolver.answers = {"a.test": [[LOOPBACK], [OTHER_LOOPBACK]], "late.test": [[], [], [LOOPBACK]]}
    client, late = (grant(connect=(name, net.port)) for name in resolver.answers)
    with pytest.raises(socket.gaierror):
        await late.connect("late.test", net.port)
    for host, name in [(client, "a.test"), (client, LOOPBACK), (late, "late.test"), (late, "late.test")]:
        await host.connect(name, net.port)
        await net.server.accept(net.listener)


def test_an_address_to_listen_on_is_resolved_too(grant, resolver):
    resolver.answers = {"a.test": [[LOOPBACK]], "b.test": [[OTHER_LOOPBACK]]}
    host = grant(listen=(LOOPBACK, 0))
    assert host.port(host.listen("a.test", 0)) > 0
    with pytest.raises(PermissionError):
        host.listen("b.test", 0)


# Time, memory and libraries


@on_a_loop
async def test_time(grant):
    host = grant()
    start = host.time()
    await host.sleep(0.01)
    assert start + 0.009 <= host.time() <= time.time()
    await cancel(await waiting(host.sleep(float("inf"))))
    for seconds in (-1, float("nan")):
        with pytest.raises(ValueError):
            await host.sleep(seconds)


def test_memory(grant):
    host, target = grant(), Pieces(8)
    block = host.allocate(6)
    assert host.write_memory(block, 3, "abc") == 3
    assert host.read_memory(block, 0, -1, 6) == b"\0\0\0abc"
    assert host.read_memory_into(block, 2, target) == 4 and target.data == b"\0abc\0\0\0\0"
    for offset, size in [(-1, 1), (7, 0), (4, 3), (0, -2), (1, 2**63 - 1)]:
        with pytest.raises(ValueError):
            host.read_memory(block, offset, size, LIMIT)
    for offset in (-1, 5, 2**64):
        with pytest.raises(ValueError):
            host.write_memory(block, offset, "xy")
    with pytest.raises(TooLong):
        host.read_memory(block, 0, 6, 5)


def test_memory_is_capped_and_handles_are_not_reused(grant):
    host = grant(memory_limit=100)
    first = host.allocate(60)
    for size in (41, 2**62):
        with pytest.raises(MemoryError, match="memory_limit=100"):
            host.allocate(size)
    with pytest.raises(ValueError):
        host.allocate(-1)
    host.free(first)
    assert host.allocate(100) != first
    for stale in (first, 0, -1):
        with pytest.raises(OSError) as caught:
            host.free(stale)
        assert caught.value.errno == errno.EBADF
    host.resources.close()
    with pytest.raises(OSError, match="closed"):
        host.allocate(1)


@on_a_loop
async def test_calling_c(grant):
    names = [ctypes.util.find_library(name) for name in "cm"]
    host = grant(load=names)
    c, m = map(host.load, names)
    assert host.call(m, "ldexpf", np.float32, [np.float32(1.5), np.int32(3)]) == 12
    assert host.call(c, b"llabs", np.dtype("i8"), [np.int64(-(2**40))]) == 2**40
    assert host.call(c, "strtod", np.float64, [b"2.5", None]) == 2.5
    block, array, text = host.allocate(4), np.zeros(2, np.int16), b"abc"
    assert host.call(c, "strcpy", None, [Block(block), text]) is None
    host.call(c, "memcpy", None, [array.data, Block(block), np.uint64(4)])
    host.call(c, "memset", None, [text, np.int32(0), np.uint64(3)])
    assert array.tobytes() == b"abc\0" and list(text) == [97, 98, 99]
    with pytest.raises(AttributeError, match="Py_IsInitialized"):
        host.call(c, "Py_IsInitialized", np.int32, [])
    with pytest.raises(ValueError):
        host.call(c, "abs\0x", np.int32, [np.int32(1)])
    for argument in (1, np.float16(1), memoryview(b"read-only")):
        with pytest.raises(TypeError):
            host.call(c, "abs", np.int32, [argument])
    await host.close(c)
    with pytest.raises(OSError, match="closed"):
        host.call(c, "abs", np.int32, [np.int32(1)])
