"""A kernel loads the C math library, and each thread calls its gamma function for one number.

Run it with `python examples/call_c.py 0.5 5`. The calls run on the host, also when the kernel is on a GPU.
"""

import argparse
import ctypes.util

import luisa_lang as lc
from luisa_lang import io

LIBM = ctypes.util.find_library("m")


@lc.kernel
def gamma(host, numbers, results):
    i, library = lc.dispatch_id().x, host.load(LIBM).wait()
    # Nothing checks C's signature, `double tgamma(double)`: the argument must be an f64 too.
    results[i] = host.call(library, "tgamma", numbers[i], returns=lc.f64).wait()
    host.close(library)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", metavar="NUMBER", type=float, nargs="+")
    parser.add_argument("--device", help="cpu, cuda or python (default: cuda if it is usable, or else cpu)")
    options = parser.parse_args()
    if LIBM is None:
        parser.exit(1, f"{parser.prog}: the C math library was not found\n")
    try:
        device = lc.Device(options.device)
    except (ValueError, lc.DeviceUnavailable) as error:
        parser.error(str(error))
    numbers = device.from_numpy(options.numbers, lc.f64)
    results = device.create_buffer(lc.f64, len(numbers))
    with io.Host(load=[LIBM]) as host:
        device.run(gamma(host, numbers, results).dispatch(len(numbers)))
    for number, result in zip(options.numbers, results.numpy(), strict=True):
        print(f"gamma({number:g}) = {result:g}")


if __name__ == "__main__":
    main()
