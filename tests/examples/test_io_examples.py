"""The greeting, the C call and the HTTP server."""

import shutil
import signal
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import StringIO

import pytest

import luisa_lang as lc
from examples import call_c, greeting, http_server
from examples.http_server import ADDRESS, HOME, LONGEST_HEAD
from luisa_lang import io
from tests.support.scripts import ENVIRONMENT, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.waits]

PATIENCE = 100  # seconds, which pass only if a test fails


@pytest.fixture
def run_main(device, monkeypatch, capsys):
    def run(example, *arguments):
        monkeypatch.setattr(sys, "argv", [example.__name__, "--device", device.name, *arguments])
        example.main()
        return capsys.readouterr().out

    return run


def test_the_greeting(run_main, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", StringIO(" Zoë \r\n\n"))
    assert run_main(greeting) == "What is your name? Hello, Zoë!\n"
    assert run_main(greeting) == "What is your name? Hello, stranger!\n"
    with pytest.raises(SystemExit, match="1"):
        run_main(greeting)
    assert "EOF" in capsys.readouterr().err


def test_the_c_call(run_main):
    assert run_main(call_c, "0.5", "5") == "gamma(0.5) = 1.77245\ngamma(5) = 24\n"


@contextmanager
def serving(device, requests, threads):
    """Gives the port. At the end the server must have stopped by itself."""
    with ThreadPoolExecutor(1) as pool, io.Host(listen=[(ADDRESS, 0)], timeout=PATIENCE) as host:
        listener, remaining = host.listen(ADDRESS, 0).wait(), device.from_numpy([requests], lc.i64)
        server = pool.submit(
            device.run, http_server.serve(host, lc.i64(listener), remaining).dispatch(threads)
        )
        yield host.port(listener).wait()
        server.result(PATIENCE)


def connect(port):
    client = socket.create_connection((ADDRESS, port), PATIENCE)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return client


def exchange(port, *pieces):
    """The status and the page."""
    with connect(port) as client, client.makefile("rb") as reply:
        for piece in pieces:
            client.sendall(piece)
        client.shutdown(socket.SHUT_WR)
        head, _, page = reply.read().partition(b"\r\n\r\n")
    assert b"Content-Length: %d" % len(page) in head.split(b"\r\n")
    return int(head.split()[1]), page


def get(path):
    return b"GET %b HTTP/1.1\r\nHost: here\r\n\r\n" % path


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curl_gets_its_page(device):
    pages = {
        "/": HOME + b"200",
        "/hello/you?a=1": b"Hello, you!\n200",
        "/other": b"There is no such page.\n404",
    }
    curl = ["curl", "-q", "-sS", "--noproxy", "*", "--max-time", str(PATIENCE), "-w", "%{http_code}"]
    with serving(device, len(pages), threads=8) as port:
        for path, page in pages.items():  # one by one, so each is answered while other threads wait
            assert subprocess.check_output([*curl, f"http://{ADDRESS}:{port}{path}"]) == page


def test_head_and_whole_urls(device):
    hello = 200, b"Hello, you!\n"
    pages = {
        b"http://here:80/hello/you?a=/b": hello,
        b"HTTP://here": (200, HOME),
        b"http://here?/x": (200, HOME),
    }
    with serving(device, len(pages) + 2, threads=2) as port:
        for target, page in pages.items():
            assert exchange(port, get(target)) == page
        for path, status, size in [(b"/", b"200", len(HOME)), (b"/other", b"404", 23)]:
            with connect(port) as client, client.makefile("rb") as reply:
                client.sendall(get(path).replace(b"GET", b"HEAD"))
                head, _, body = reply.read().partition(b"\r\n\r\n")
            assert (head.split()[1], body) == (status, b"") and b"Content-Length: %d\r" % size in head


def test_bad_clients_do_not_end_the_server(device):
    bad = [b"", b"GET / HT", b"\xff\0\r\n\r\n", b"PUT / HTTP/1.1\r\n\r\n", b" " * LONGEST_HEAD]
    name = b"n" * (LONGEST_HEAD - len(get(b"/hello/")))
    with serving(device, len(bad) + 4, threads=2) as port, connect(port) as silent:
        for request in bad:
            assert exchange(port, request)[0] == 400
        with connect(port) as client:  # it ends with a reset
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.sendall(b"GET")
        assert exchange(port, get(b"/hello/" + name)) == (200, b"Hello, %b!\n" % name)
        assert exchange(port, *(bytes([byte]) for byte in get(b"/"))) == (200, HOME)
        silent.close()  # it has held the other thread


def test_ctrl_c_stops_the_server(device):
    command = [sys.executable, ROOT / "examples" / "http_server.py", "--port", "0", "--device", device.name]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # if ignored, it would be inherited
    server = subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    signal.signal(signal.SIGINT, previous)
    with server:
        try:
            port = int(server.stdout.readline().rpartition(b":")[2].strip(b"/\n"))
            assert exchange(port, get(b"/")) == (200, HOME)
            server.send_signal(signal.SIGINT)
            assert (server.communicate(timeout=PATIENCE)[1], server.returncode) == (b"", 0)
        finally:
            server.kill()
