"""What a library needs besides the public language. The manual's page on extending explains these names."""

from bytecode_frontend.errors import catchable, compile_error_like
from bytecode_frontend.evaluation.strings import materialize
from bytecode_frontend.markers import runs_natively, skip_arithmetic_checks
from bytecode_frontend.values.arithmetic import cast, number_kind, run_time
from bytecode_frontend.values.complex_numbers import is_complex
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.indexing import Indexable, KernelArray, checked_index
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.places import Place
from bytecode_frontend.values.pytrees import leaves as tree_leaves
from bytecode_frontend.values.pytrees import rebuild as tree_map
from bytecode_frontend.values.pytrees import register as register_tree
from bytecode_frontend.values.text import noun
from lowering.ir.nodes import Role
from luisa_lang.autodiff.arrays import DifferentiableArray
from luisa_lang.autodiff.copies import add_to, is_followed
from luisa_lang.extend.arrays import (
    ArrayBase,
    array_at,
    derive_on_tapes,
    growing_pool,
    load_as,
    note_read,
    read_result,
    resident_buffer,
    track_usage,
)
from luisa_lang.extend.calls import (
    call,
    host_thread,
    intercept_calls,
    is_compiling,
    parallel_loop,
    run_time_parts,
)
from luisa_lang.extend.indirect import IndirectPlace, RecentLoad
from luisa_lang.extend.lifetimes import CallSite, Lifetime
from luisa_lang.extend.marshalling import Marshaller
from luisa_lang.extend.numbers import (
    KINDS,
    convert,
    fault_if,
    is_commutative,
    known_at_call,
    not_differentiable,
    require_range,
)
from luisa_lang.extend.strings import StringHandle
from luisa_lang.extend.unchecked import scratch_array, unchecked_item
from luisa_lang.functions import evaluated
from luisa_lang.intrinsics.atomics import AtomicOperation
from luisa_lang.intrinsics.elementwise import as_floats
from luisa_lang.intrinsics.threads import pause, require_host
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.command import Domain, MaintainedBuffer
from luisa_lang.runtime.device import device_of
from luisa_lang.runtime.leases import initialize, leased
from luisa_lang.runtime.live_spans import LiveSpan
from luisa_lang.runtime.observers import is_recording
from luisa_lang.runtime.query import Query
from luisa_lang.runtime.recorded import returned
from luisa_lang.runtime.resources import LaunchContext, LaunchResource, Relayed, Unanswered
from luisa_lang.types.layout import (
    Compound,
    Element,
    cells_of,
    element_type,
    scalars_for,
    subtype,
    type_maker,
)
from luisa_lang.types.matrix import matrix_of
from luisa_lang.types.strided import Strided, span_of
from luisa_lang.types.vector import vector_of

__all__ = [
    "KINDS",
    "ArrayBase",
    "AtomicOperation",
    "CallSite",
    "Composite",
    "Compound",
    "DifferentiableArray",
    "Domain",
    "Element",
    "Handle",
    "Indexable",
    "IndirectPlace",
    "KernelArray",
    "LaunchContext",
    "LaunchResource",
    "Lifetime",
    "LiveSpan",
    "MaintainedBuffer",
    "Marshaller",
    "Number",
    "Place",
    "Query",
    "RecentLoad",
    "Relayed",
    "Role",
    "Strided",
    "StringHandle",
    "Symbolic",
    "Unanswered",
    "add_to",
    "array_at",
    "as_array",
    "as_floats",
    "call",
    "cast",
    "catchable",
    "cells_of",
    "checked_index",
    "compile_error_like",
    "convert",
    "derive_on_tapes",
    "device_of",
    "element_type",
    "evaluated",
    "fault_if",
    "growing_pool",
    "host_thread",
    "initialize",
    "intercept_calls",
    "is_commutative",
    "is_compiling",
    "is_complex",
    "is_followed",
    "is_recording",
    "is_run_time",
    "kind_of",
    "known_at_call",
    "leased",
    "load_as",
    "materialize",
    "matrix_of",
    "not_differentiable",
    "note_read",
    "noun",
    "number_kind",
    "parallel_loop",
    "pause",
    "read_result",
    "register_tree",
    "require_host",
    "require_range",
    "resident_buffer",
    "returned",
    "run_time",
    "run_time_parts",
    "runs_natively",
    "scalars_for",
    "scratch_array",
    "skip_arithmetic_checks",
    "span_of",
    "subtype",
    "track_usage",
    "tree_leaves",
    "tree_map",
    "type_maker",
    "unchecked_item",
    "vector_of",
]  # fmt: skip
