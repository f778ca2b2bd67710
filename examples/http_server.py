"""An HTTP server on 127.0.0.1 whose handler is a kernel. Each thread serves one client at a time.

Run it with `python examples/http_server.py`, and try `curl http://127.0.0.1:8000/hello/you`. Ctrl-C stops it.
"""

import argparse
import sys

import luisa_lang as lc
from luisa_lang import io

ADDRESS = "127.0.0.1"
LONGEST_HEAD = 4096  # bytes
PATIENCE = 5.0  # seconds that a client may stay silent

HOME = b"Hello from a kernel! Try /hello/NAME.\n"


def receive_head(host, client):
    """The request up to its blank line, or nothing if the client does not get that far."""
    # Adding up strings would let a client that sends byte by byte fill the heap.
    head, size = lc.malloc(lc.u8, LONGEST_HEAD), 0
    while size < LONGEST_HEAD:
        request = host.receive(client, LONGEST_HEAD - size)
        if request.error(PATIENCE) or not (piece := request.wait()):
            break
        for byte in piece:
            head[size] = byte
            size += 1
            if size >= 4 and int.from_bytes(head[size - 4 : size]) == int.from_bytes(b"\r\n\r\n"):
                return bytes(head[:size])
    return b""


def path_of(target):
    """Also of a whole URL, which HTTP/1.1 has servers accept."""
    path = target.partition(b"?")[0]
    scheme, _, rest = path.partition(b"://")
    if scheme.lower() == b"http":
        return b"/" + rest.partition(b"/")[2]
    return path


def respond(head):
    """The status and the page."""
    words = head.partition(b"\r\n")[0].split(b" ", 2)
    if len(words) != 3 or words[0] not in (b"GET", b"HEAD") or not words[2].startswith(b"HTTP/1."):
        return "400 Bad Request", b"Only GET and HEAD are understood.\n"
    path = path_of(words[1])
    if path == b"/":
        return "200 OK", HOME
    if path.startswith(b"/hello/"):
        return "200 OK", b"Hello, " + path.removeprefix(b"/hello/") + b"!\n"
    return "404 Not Found", b"There is no such page.\n"


@lc.kernel(heap_size=1 << 16)
def serve(host, listener, remaining):
    # A thread claims a request before it accepts, so none is left waiting after the last.
    while lc.atomic_sub(remaining, 0, 1) > 0:
        with lc.heap_scope():
            client = host.accept(listener).wait()
            head = receive_head(host, client)
            status, page = respond(head)
            fields = f"Content-Type: text/plain\r\nContent-Length: {len(page)}\r\nConnection: close"
            body = b"" if head.startswith(b"HEAD ") else page
            # Unlike `wait`, `error` does not end the kernel if the client has gone.
            host.send(client, f"HTTP/1.1 {status}\r\n{fields}\r\n\r\n".encode() + body).error(PATIENCE)
            host.close(client)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="0 is any free one (default: 8000)")
    parser.add_argument("--threads", type=int, default=8, help="clients served at once (default: 8)")
    parser.add_argument("--requests", type=int, default=sys.maxsize, metavar="N", help="stop after N")
    parser.add_argument("--device", help="cpu, cuda or python (default: cuda if it is usable, or else cpu)")
    options = parser.parse_args()
    try:
        device = lc.Device(options.device)
        with io.Host(listen=[(ADDRESS, options.port)]) as host:
            listener = host.listen(ADDRESS, options.port).wait()
            print(f"Serving on http://{ADDRESS}:{host.port(listener).wait()}/", flush=True)
            remaining = device.from_numpy([options.requests], lc.i64)
            device.run(serve(host, lc.i64(listener), remaining).dispatch(options.threads))
    except (ValueError, OSError, lc.DeviceUnavailable) as error:
        parser.exit(1, f"{parser.prog}: {str(error).splitlines()[0]}\n")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
