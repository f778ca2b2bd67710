"""Changes to the objects that a kernel has made, also under run-time control.

An attribute or item that is assigned there becomes a `Field`, which paths join like any variable.
"""

from collections.abc import Hashable
from typing import Any

from bytecode_frontend.evaluation import containers
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.variables import UNBOUND, Binding, Field


def store(owner: Any, key: Hashable, value: object) -> bool:
    """Assign an attribute, or an item of a list or dict. False if it is new, and so changes the shape."""
    state, is_item = evaluator(), isinstance(owner, list | dict)
    owned, paths = state.owned.get(id(owner)), state.paths
    if owned is None or not (paths.is_controlled_since(owned.born) or key in owned.fields):
        return False
    if key not in owned.fields:
        if (before := _peek(owner, key)) is UNBOUND:
            return False
        name = f"{type(owner).__name__}[{key!r}]" if is_item else f"{type(owner).__name__}.{key}"
        owned.fields[key] = Field(
            name, owned.born, resting=Binding(before), outlives_call=True, owner=owner, key=key
        )
        paths.fields.append(owned.fields[key])
    containers.require_changeable(owner)
    paths.bind(owned.fields[key], value, state.builder.site)
    return True


def _peek(owner: Any, key: Any) -> object:
    if isinstance(owner, dict):
        return owner.get(key, UNBOUND)
    if isinstance(owner, list):
        return owner[key] if 0 <= key < len(owner) else UNBOUND
    is_own = key in getattr(owner, "__dict__", ()) or key in getattr(type(owner), "__slots__", ())
    return getattr(owner, key, UNBOUND) if is_own else UNBOUND
