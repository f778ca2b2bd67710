"""Users' text in C++: names become safe identifiers, and everything else a string literal."""

import re

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct
    switch template this thread_local throw true try typedef typeid typename typeof union unsigned using
    virtual void volatile while xor xor_eq
"""
_MACROS_AND_TYPES = """
    BIG_ENDIAN BUFSIZ BYTE_ORDER EOF FILE INFINITY LITTLE_ENDIAN MAXFLOAT NAN NFDBITS NULL PDP_ENDIAN P_tmpdir
    WCONTINUED WEXITED WNOHANG WNOWAIT WSTOPPED WUNTRACED assert errno fd_mask fd_set i386 lc
    linux math_errhandling offsetof std stderr stdin stdout timespec timeval u_char u_int u_long u_short uint
    ulong unix ushort va_list
"""
_MACRO_FAMILIES = re.compile(
    r"(lc|LC|M|L|FD|FP|MB|MATH|HUGE|SEEK|EXIT|RENAME)_\w*|[A-Z][A-Z\d_]*_(MIN|MAX|WIDTH|C)"
    r"|EIO|E[A-Z\d]{3,}|SNAN[A-Z\d]*"
    r"|(u?int|u_int|size|ssize|ptrdiff|wchar|char|float|double|l*div|time|clock|off|id|key|mode|dev)"
    r"(\d*|_least\d+|_fast\d+|max|ptr)_t"
)
_MATH = """
    acos acosh asin asinh atan atan2 atanh cabs carg cbrt ceil cexp cimag clog conj copysign cos cosh cpow
    creal csqrt drem erf erfc exp exp10 exp2 expm1 fabs fadd fdim fdiv finite floor fma fmax fmin fmod fmul
    frexp fsqrt fsub gamma hypot ilogb isinf isnan j0 j1 jn ldexp lgamma llrint llround log log10 log1p log2
    logb lrint lround modf nan nearbyint nextafter nextdown nexttoward nextup pow remainder remquo rint round
    roundeven scalb scalbln scalbn significand sin sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn
"""
_C_LIBRARY = """
    abort abs alloca atexit atof atoi atol basename bcmp bcopy bsearch bzero calloc clock close div drand48
    exit fclose feof ferror fflush ffs fgetc fgets fopen fork fpclassify fprintf fputc fputs fread free fscanf
    fseek ftell fwrite getc getchar getenv getline gets index isalnum isalpha isdigit isfinite isgreater
    isless islower isnormal isspace isupper iszero kill labs ldiv llabs lldiv main malloc memchr memcmp memcpy
    memmove memset open perror printf putc putchar puts qsort raise rand random read realloc remove rename
    rewind rindex scanf select signal signbit signgam sleep snprintf sprintf srand srandom sscanf strcat
    strchr strcmp strcpy strdup strlen strncmp strncpy strstr strtod strtof strtok strtol system time tmpfile
    tolower toupper ungetc wait write
"""
_RESERVED = frozenset((_KEYWORDS + _MACROS_AND_TYPES).split())
_LINKED = frozenset([*_C_LIBRARY.split(), *(name + end for name in _MATH.split() for end in ("", "f", "l"))])


def _is_reserved(name: str) -> bool:
    return name in _RESERVED or _MACRO_FAMILIES.fullmatch(name) is not None


def symbol_problem(name: str) -> str | None:
    """Why a function cannot be linked under this name."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        return "is not a C identifier"
    if _is_reserved(name) or name.startswith("_") or "__" in name:
        return "is reserved in C++"
    return "belongs to the C library" if name in _LINKED else None


def words(text: str) -> str:
    """The letters and digits of any text, joined by underscores."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))


class NameScope:
    """Gives out identifiers that are distinct, and as near to the wanted names as C++ allows."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        stem = words(wanted)
        if not stem[:1].isalpha() or _is_reserved(stem):
            stem = f"the_{stem or 'value'}"
        return self.unique(stem)

    def unique(self, stem: str) -> str:
        """As `claim`, for a name of the compiler's own."""
        name = stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 1
        return name


# A question mark could start a trigraph.
_ESCAPES = {ord(raw): "\\" + escape for raw, escape in zip('\n\t"\\?', 'nt"\\?', strict=True)}


def string(text: str) -> str:
    """A literal, in ASCII, for the UTF-8 of `text`."""
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(_ESCAPES.get(b) or (chr(b) if 32 <= b < 127 else f"\\{b:03o}") for b in data) + '"'
