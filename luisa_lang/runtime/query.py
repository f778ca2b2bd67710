"""Asks the compiler about a computation, without running it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bytecode_frontend.bodies import query_body
from bytecode_frontend.instantiate import Body, Instance
from bytecode_frontend.markers import plain_function
from bytecode_frontend.values import pytrees
from lowering.ir.module import Options
from lowering.ir.nodes import Input
from luisa_lang.runtime.instances import Args, Instances


class Query(Instances[Callable[[list[Any]], Any]]):
    """Calling it instantiates the function as a kernel's would be, and gives what it returns.

    That may hold types, other compile-time values, and numbers that are known at each call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(plain_function(function, "query"), Options())

    def __call__(self, *args: Any) -> Any:
        answer, flat = self._find(args, {})
        return answer(flat.words)

    def _body(self, args: Args, kwargs: dict[str, Any]) -> Body:
        return query_body(self.function, args)

    def _product(self, instance: Instance) -> Callable[[list[Any]], Any]:
        positions = {input: position for position, input in enumerate(instance.module.inputs)}

        def answer(words: list[Any]) -> Any:
            return pytrees.map_leaves(
                lambda x: words[positions[x]] if type(x) is Input else x, instance.answer
            )

        return answer
