"""Derivatives of functions and across kernels."""

from luisa_lang.autodiff.checking import check
from luisa_lang.autodiff.custom import custom_vjp, detach
from luisa_lang.autodiff.frameworks import jax_function, torch_function
from luisa_lang.autodiff.functions import grad, jvp, value_and_grad, vjp
from luisa_lang.autodiff.rules import custom_backward
from luisa_lang.autodiff.tape import Tape

__all__ = [
    "Tape",
    "check",
    "custom_backward",
    "custom_vjp",
    "detach",
    "grad",
    "jax_function",
    "jvp",
    "torch_function",
    "value_and_grad",
    "vjp",
]
