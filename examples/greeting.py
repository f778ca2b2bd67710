"""A kernel asks for your name on standard input, and greets you.

Run it with `python examples/greeting.py`.
"""

import argparse

import luisa_lang as lc
from luisa_lang import io


@lc.kernel(heap_size=1 << 16)
def greet(host):
    name = host.input("What is your name? ").wait().strip()
    host.write_output(f"Hello, {name or 'stranger'}!\n").wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="such as cpu, cuda or gpu (default: cuda if it is usable)")
    options = parser.parse_args()
    try:
        with io.Host(stdin=True) as host:
            lc.Device(options.device).run(greet(host).dispatch(1))
    except (EOFError, MemoryError, ValueError, lc.DeviceUnavailable) as error:
        parser.exit(1, f"{parser.prog}: {str(error).splitlines()[0]}\n")


if __name__ == "__main__":
    main()
