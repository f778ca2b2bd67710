"""The type that Numba's inference gives to an `@lc.func`, on both of its targets."""

import inspect
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from numba import types
from numba.core.errors import TypingError
from numba.core.typing import signature
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox

from bytecode_frontend.instantiate import compiling
from bytecode_frontend.markers import DeviceFunction
from bytecode_frontend.values.kinds import IR_TYPES, TYPED, Kind
from lowering.ir.types import Type
from luisa_lang.interop.numba_calls.call_sites import emit_call
from luisa_lang.interop.numba_calls.instantiation import (
    ArgumentKinds,
    Callee,
    ResultShape,
    instantiate_callee,
)

_KINDS: dict[Any, Kind] = {getattr(types, kind.dtype.name): kind for kind in TYPED.values()}
_KINDS[types.boolean] = bool
_NUMBA_TYPES = {IR_TYPES[kind]: type for type, kind in _KINDS.items()}


class CalleeType(types.Callable, types.Dummy):  # type: ignore[misc]
    def __init__(self, marked: DeviceFunction[..., Any]) -> None:
        # The name is the type's identity. It is unique, so Numba's disk cache never takes one for another.
        super().__init__(f"{marked!r}#{uuid.uuid4().hex[:12]}")
        self._marked = marked
        self._callees: dict[ArgumentKinds, Callee] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name}

    def get_call_type(self, context: Any, args: Sequence[Any], kws: Mapping[str, Any]) -> Any:
        keywords = dict(kws)
        given = [types.unliteral(type) for type in (*args, *keywords.values())]
        for type in given:
            if type not in _KINDS:
                wanted = "bools, integers, float32 and float64"
                raise TypingError(f"{self._marked!r} takes only {wanted} from Numba's code, not {type}")
        callee = self._callee(ArgumentKinds(tuple(_KINDS[type] for type in given), tuple(keywords)))
        # Numba lines the values up by this. Python's own binding, defaults included, is the evaluator's job.
        parameters = [
            *(inspect.Parameter(f"_lc{n}", inspect.Parameter.POSITIONAL_ONLY) for n in range(len(args))),
            *(inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in keywords),
        ]
        return signature(_numba_type(callee.result), *given).replace(pysig=inspect.Signature(parameters))

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, sig: Any) -> Callee:
        keywords = (name for name, p in sig.pysig.parameters.items() if p.kind is not p.POSITIONAL_ONLY)
        return self._callees[ArgumentKinds(tuple(_KINDS[type] for type in sig.args), tuple(keywords))]

    def _callee(self, arguments: ArgumentKinds) -> Callee:
        if (known := self._callees.get(arguments)) and known.is_current():
            return known
        try:
            with compiling():
                callee = self._callees[arguments] = instantiate_callee(self._marked, arguments)
        except Exception as error:  # inference goes on after its own errors, as types may still widen
            lines = [f"{self._marked!r} cannot be compiled. {type(error).__name__}: {error}"]
            raise TypingError("\n".join([*lines, *getattr(error, "__notes__", ())])) from None

        def lower(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
            return emit_call(context, builder, callee, sig.return_type, args)

        lower_builtin(callee, types.VarArg(types.Any))(lower)
        return callee


def _numba_type(shape: ResultShape) -> Any:
    if shape is None:
        return types.none
    if isinstance(shape, Type):
        return _NUMBA_TYPES[shape]
    return types.Tuple([_numba_type(item) for item in shape])


def _unbox(type: CalleeType, value: Any, unboxing: Any) -> Any:
    return NativeValue(unboxing.context.get_dummy_value())  # the type says all


register_model(CalleeType)(models.OpaqueModel)
unbox(CalleeType)(_unbox)
