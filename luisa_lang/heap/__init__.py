"""Each thread's heap, and the containers that live there."""

from luisa_lang.extend import intercept_calls, skip_arithmetic_checks
from luisa_lang.heap.builtin_calls import call_with_containers
from luisa_lang.heap.containers import Dict, List
from luisa_lang.heap.scopes import heap_scope, malloc
from luisa_lang.heap.shared import SharedDict

__all__ = ["Dict", "List", "SharedDict", "heap_scope", "malloc"]

intercept_calls(call_with_containers)
skip_arithmetic_checks(__name__)
