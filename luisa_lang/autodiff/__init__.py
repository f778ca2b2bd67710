"""Derivatives of functions and across kernels."""

from luisa_lang.autodiff.checking import check
from luisa_lang.autodiff.custom import custom_vjp, detach
from luisa_lang.autodiff.functions import grad, jvp, value_and_grad, vjp
from luisa_lang.autodiff.pytorch import torch_function
from luisa_lang.autodiff.tape import Tape

__all__ = ["Tape", "check", "custom_vjp", "detach", "grad", "jvp", "torch_function", "value_and_grad", "vjp"]
