"""What a caller needs, in the common ground of C and C++: the structs and the prototypes."""

import math
from collections.abc import Iterator, Sequence

from lowering.backends.c_names import NameScope, words
from lowering.backends.cpp.expressions import type_name
from lowering.backends.exports import CStruct, Export, Parameter
from lowering.ir.module import SIZE
from lowering.ir.nodes import Input
from lowering.ir.types import Type

_FAULT = """\
#ifndef LC_FAULT
#define LC_FAULT
struct lc_fault {
    const char *type;  // of the exception that Python would raise
    const char *file;
    int32_t line;
    int32_t thread[3];
    char message[1024];
};
#endif"""

_TAKE_FAULT = """\
// The calling thread's last fault, or null if there has been none since this was last asked.
const struct lc_fault *lc_take_fault(void);"""


def parameter_names(export: Export, scope: NameScope) -> list[str]:
    """A kernel's are followed by those of the size of its dispatch."""
    wanted = [parameter.name for parameter in export.parameters]
    return [scope.claim(name) for name in wanted + [size.name for size in SIZE if export.is_kernel]]


class Declarations:
    def __init__(self) -> None:
        self._tags = NameScope()
        self._names: dict[CStruct, str] = {}
        self._structs: list[str] = []

    def text(self, exports: Sequence[Export]) -> str:
        prototypes = [f"{self.prototype(export)};" for export in exports]
        linkage = '#ifdef __cplusplus\nextern "C" {\n#endif', "#ifdef __cplusplus\n}\n#endif"
        return "\n\n".join([_FAULT, *self._structs, linkage[0], _TAKE_FAULT, *prototypes, linkage[1]])

    def prototype(self, export: Export) -> str:
        types = [self._parameter_type(export, parameter) for parameter in export.parameters]
        types += ["int32_t "] * len(SIZE) * export.is_kernel
        parameters = map("".join, zip(types, parameter_names(export, NameScope()), strict=True))
        result = "bool" if export.is_kernel else type_name(export.result) if export.result else "void"
        return f"{result} {export.name}({', '.join(parameters) or 'void'})"

    def _parameter_type(self, export: Export, parameter: Parameter) -> str:
        if isinstance(parameter.source, Input):
            return f"{self.type(parameter.type)} "
        is_written = parameter.is_written or parameter.source in export.program.written
        return f"{'' if is_written else 'const '}{self.type(parameter.type)} *"

    def type(self, type: Type | CStruct) -> str:
        """Its name, once it has been defined."""
        if isinstance(type, Type):
            return type_name(type)
        if type not in self._names:
            members = list(self._members(type))
            tags = self._tags
            tag = tags.unique(f"lc_{words(type.name)}") if type.is_built_in else tags.claim(type.name)
            self._names[type] = name = f"struct {tag}"
            lines = [f"{name} {{", *members, "};", f'static_assert(sizeof({name}) == {type.size}, "layout");']
            if type.is_built_in:  # another export's header may define it too
                lines = [f"#ifndef LC_HAS_{tag}", f"#define LC_HAS_{tag}", *lines, "#endif"]
            self._structs.append("\n".join(lines))
        return self._names[type]

    def _members(self, record: CStruct) -> Iterator[str]:
        """With the padding spelled out, as a NumPy dtype may have any."""
        scope, end = NameScope(), 0
        names = {member: scope.claim(member.name) for member in record.members}
        for member in sorted(record.members, key=lambda member: member.offset):
            if member.offset > end:
                yield f"    char {scope.unique('lc_padding')}[{member.offset - end}];"
            counts = "".join(f"[{count}]" for count in member.counts)
            yield f"    {self.type(member.type)} {'*' * member.is_pointer}{names[member]}{counts};"
            end = member.offset + (8 if member.is_pointer else member.type.size) * math.prod(member.counts)
        if record.size > end:
            yield f"    char {scope.unique('lc_padding')}[{record.size - end}];"
