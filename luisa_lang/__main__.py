"""`python -m luisa_lang` lists the devices, and says why one cannot be used."""

from lowering.backends.cuda.numba_adapter import CudaUnavailable, gpu_count
from luisa_lang import Device, __version__


def _show(name: str) -> None:
    try:
        print(f"{name:8}{Device(name).description}")
    except CudaUnavailable as reason:
        print(f"{name:8}unusable: {reason}")


def main() -> None:
    print(f"luisa-lang {__version__}")
    try:
        gpus = [f"cuda:{index}" for index in range(gpu_count())]
    except CudaUnavailable:
        gpus = ["cuda"]
    for name in ("cpu", "python", *gpus):
        _show(name)


if __name__ == "__main__":
    main()
