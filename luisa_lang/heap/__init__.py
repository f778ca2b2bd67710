"""Each thread's heap, and the containers that live there."""

from bytecode_frontend.dialects.language import foreign_calls
from bytecode_frontend.markers import skip_arithmetic_checks
from luisa_lang.heap.builtin_calls import call_with_containers
from luisa_lang.heap.containers import Dict, List
from luisa_lang.heap.scopes import heap_scope, malloc
from luisa_lang.heap.shared import SharedDict

__all__ = ["Dict", "List", "SharedDict", "heap_scope", "malloc"]

foreign_calls.append(call_with_containers)
skip_arithmetic_checks(__name__)
