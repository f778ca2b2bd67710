"""`python -m luisa_lang` lists the devices, and says why one cannot be used."""

from lowering.cuda.numba_adapter import CudaUnavailable, gpu_count
from luisa_lang import Device, __version__


def main() -> None:
    print(f"luisa-lang {__version__}")
    for name in ("cpu", "python"):
        print(f"{name:8}{Device(name).description}")
    try:
        for index in range(gpu_count()):
            print(f"{f'cuda:{index}':8}{Device(f'cuda:{index}').description}")
    except CudaUnavailable as reason:
        print(f"{'cuda':8}unusable: {reason}")


if __name__ == "__main__":
    main()
