"""Run-time `str` and `bytes` against CPython. Kernels are slow to compile, so each takes many cases."""

import random

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.messages import advice

pytestmark = pytest.mark.every_python

INT, FLOAT, BOOL, STR, BYTES, END = range(6)
ERRORS = (ValueError, LookupError, TypeError, OverflowError, RuntimeError)
WORDS = 2500  # room for the longest result


@lc.func
def put_codes(out, at, text):
    for code in text:
        out[at], at = ord(code) if isinstance(code, str) else code, at + 1
    return at


def put(out, at, value):
    """Writes a result as numbers, with its types, and gives the next position."""
    if isinstance(value, (str, bytes)):
        out[at], out[at + 1] = STR if isinstance(value, str) else BYTES, len(value)
        return put_codes(out, at + 2, value)
    if isinstance(value, (tuple, list)):
        for item in value:
            at = put(out, at, item)
        out[at] = END
        return at + 1
    if isinstance(value, float):
        out[at], out[at + 1] = FLOAT, lc.bitcast(lc.i64, lc.f64(value))
    else:
        out[at], out[at + 1] = BOOL if isinstance(value, bool) else INT, value
    return at + 2


@lc.func
def read(row, cls):
    codes = row[1 : 1 + row[0]]
    return bytes(codes) if cls is bytes else "".join(map(chr, codes))


@lc.kernel(heap_size=1 << 16)
def apply(cases, cls, which, texts, numbers, out):
    i = lc.dispatch_id().x
    s, t, n, m = read(texts[i, 0], cls), read(texts[i, 1], cls), int(numbers[i, 0]), int(numbers[i, 1])
    for position, case in enumerate(cases):
        if which[i] == position:
            put(out[i], 0, case(s, t, n, m))
            return


def run(device, cases, jobs):
    """A job is the position of a case, and its arguments: two strings and two ints."""
    texts = np.zeros((len(jobs), 2, 300), "i4")
    for row, (_, *pair, _, _) in zip(texts, jobs):
        for codes, text in zip(row, pair):
            codes[: len(text) + 1] = [len(text), *(map(ord, text) if isinstance(text, str) else text)]
    arrays = np.array([job[0] for job in jobs]), texts, np.array([job[3:] for job in jobs])
    out = device.create_buffer(lc.i64, (len(jobs), WORDS))
    device.run(apply(cases, type(jobs[0][1]), *map(device.from_numpy, arrays), out).dispatch(len(jobs)))
    return out.numpy()


def agree(device, cases, rows):
    """Each case gives what CPython gives for each row, or raises the same. A few of each error are tried."""
    jobs, expected, failing = [], [], {}
    for position, case in enumerate(cases):
        for row in rows[:6] if device.name == "python" else rows:
            try:
                result, words = case(*row), [0] * WORDS
            except ERRORS as error:
                failing.setdefault((position, type(error)), []).append((position, *row))
            else:
                put(words, 0, result)
                jobs.append((position, *row))
                expected.append(words)
    for (position, *row), found, words in zip(jobs, run(device, cases, jobs).tolist(), expected):
        assert found == words, f"line {cases[position].__code__.co_firstlineno} for {row}"
    for (_, error), some in failing.items():
        for job in some[:12]:
            with pytest.raises(error):
                run(device, cases, [job, job])  # one thread alone would get a kernel of its own


ALPHABETS = ["ab", "ab ,", "a\0é😀", " \t\n\r\v\x1c\x85\xa0\u2028a", "aA1 '\"\\", "Σσß'A.ǅİ ŉ", "+-07²½٣"]
LONG = "A long line, of more than forty-eight characters: é, 😀 and \0 too."


def random_rows(cls, count=150):
    rng, rows = random.Random(0), [("a,b é\0", ",", 1, -1), ("", "", 0, 0), (LONG, "o", 30, 2**62)]
    for _ in range(count):
        letters = rng.choice(ALPHABETS)
        s, t = ("".join(rng.choices(letters, k=rng.randint(0, most))) for most in (8, 2))
        rows.append((s, t, rng.randint(-4, 10), rng.choice([rng.randint(-9, 9), 99, -(2**63)])))
    return [(s.encode(), t.encode(), n, m) for s, t, n, m in rows] if cls is bytes else rows


def grown_in_a_loop(s, t, n, m):
    forward, backward = "", "<"
    for letter in s:
        earlier = forward
        forward += letter
        backward = letter + backward if letter != t else earlier + "!"
        s = t  # the loop goes on through the first string
    return forward, backward


def shared_then_grown(s, t, n, m):
    one = other = s + t
    one += "1"
    other += "2"
    chosen = "constant" if n > 3 else one if n > 0 else f"{n}"
    return one, other, chosen + t


OPERATORS = (
    lambda s, t, n, m: (s + t, s * n, s[n:m], s[::-2], s[m:], len(s), bool(s), s or t),
    lambda s, t, n, m: (s == t, s != t, s < t, s >= t, t in s),
    lambda s, t, n, m: s[n],
)


def test_operators(device):
    cases = (*OPERATORS, grown_in_a_loop, shared_then_grown, lambda s, t, n, m: f"{s}:{n}{t:>3}")
    agree(device, cases, random_rows(str))


SEARCHES = (
    lambda s, t, n, m: (s.find(t), s.find(t, n, m), s.rfind(t, n), s.count(t), s.count(t, m, n)),
    lambda s, t, n, m: (s.startswith((t, s[1:]), n), s.endswith(t, 0, m)),
    lambda s, t, n, m: (s.index(t), s.rindex(t, 0, n)),
    lambda s, t, n, m: (s.strip(), s.lstrip(t), s.rstrip(t), s.removeprefix(t), s.removesuffix(t)),
    lambda s, t, n, m: (s.partition(t), s.rpartition(t)),
    lambda s, t, n, m: (s.split(), s.rsplit(None, n), s.splitlines(n > 3)),
    lambda s, t, n, m: (s.split(t, n), s.rsplit(t, maxsplit=m)),
    lambda s, t, n, m: (s.replace(t, s[:2], n), s.center(n), s.zfill(n)),
    lambda s, t, n, m: (s.ljust(n, t), s.rjust(n, t)),
    lambda s, t, n, m: t.join(s[i:] + t for i in range(n)),
)
CASES = (
    lambda s, t, n, m: (s.upper(), s.lower(), s.swapcase(), s.capitalize(), s.title()),
    lambda s, t, n, m: (t.isalnum(), t.isalpha(), t.isdigit(), t.isspace(), s.isascii()),
    lambda s, t, n, m: (s.islower(), s.isupper(), s.istitle(), repr(s)),
)


@pytest.mark.slow
def test_methods_of_str(device):
    only_str = lambda s, t, n, m: (s.casefold(), t.isdecimal(), t.isnumeric(), t.isprintable())
    agree(device, (*SEARCHES, *CASES, only_str), random_rows(str))


@pytest.mark.slow
def test_bytes(device):
    """Nearly all the code is that of `str`, so this takes the methods that differ or write."""
    cases = (
        *OPERATORS,
        SEARCHES[5],
        SEARCHES[7],
        lambda s, t, n, m: (s.title(), s.isalpha(), s.strip(), f"{s}", b"<" + s, s.hex(), t.join([s, b"k"])),
        lambda s, t, n, m: (n in s, bytes(n), bytes(c + n for c in reversed(s))),
        lambda s, t, n, m: (int.from_bytes(s[:7]), int.from_bytes(s[:8], "little", signed=True)),
        lambda s, t, n, m: int.to_bytes(
            m * (n % 2) + n * 25 * (1 - n % 2), len(t) + 1, "little", signed=True
        ),
        lambda s, t, n, m: (n * 40).to_bytes(len(t)),
        lambda s, t, n, m: s[: n + 4].decode(),
        lambda s, t, n, m: (s.decode("latin-1"), str(t, "ascii")),
    )
    invalid = [b"\xc0\x80", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xff", b"\x80", b"\xc3("]
    agree(device, cases, [(data, b"", 4, 0) for data in invalid] + random_rows(bytes))


@lc.func
def described(text, n):
    if n > 5:
        return "large"
    return text if n > 0 else text + "?"


def unpacked(s, t, n, m):
    key, value = s.split(",")
    match key:
        case "a" | "":
            return value
    return key


@pytest.mark.slow
def test_conversions_and_builtins(device):
    cases = (
        lambda s, t, n, m: (f"{s!r}|{s:*^7.3}|{n:+03d}|{n > 0}", str(n).zfill(3), hex(n)),
        lambda s, t, n, m: "%-4s|%d" % (t, n),  # noqa: UP031
        lambda s, t, n, m: (ascii((s, n)), "abc".find(t), "ab" * n, "abc"[n:], {"a": 1, "": 2}.get(t, 0)),
        lambda s, t, n, m: (described(s, n), s in ("a", "12"), min(s, t), max(s, default=""), list(t)),
        lambda s, t, n, m: int(s),
        lambda s, t, n, m: float(s),
        lambda s, t, n, m: (ord(t), chr(n * 130_000)),
        lambda s, t, n, m: (s.encode(), t.encode("latin-1")),
        lambda s, t, n, m: bytes.fromhex(s),
        unpacked,
    )
    numerals = [" -12 ", "1_000", "1e-3", "-inf", "0A ff", "f f", "\ud800", "9223372036854775807"]
    rows = [
        row for row in random_rows(str) if row[0].isascii() or not row[0].strip("abé😀\0 ,") or not row[2]
    ]
    agree(device, cases, [(text, "é", 8, 0) for text in numerals] + [r for r in rows if "٣" not in r[0]])


def test_printing_and_faults_show_strings(device, capsys):
    @lc.kernel
    def show(codes):
        text = bytes(codes).decode("latin-1")
        print(text, f"<{text[:3]}>", len(text))
        raise ValueError(f"bad {text[:4]}!")

    line = LONG.replace("😀", "ÿ")
    with pytest.raises(ValueError, match="bad A lo!"):
        device.run(show(device.from_numpy(np.frombuffer(line.encode("latin-1"), "u1"))).dispatch(1))
    assert capsys.readouterr().out == f"{line} <A l> {len(line)}\n"


def refusal(function):
    """The message for a function of a run-time string and int."""

    @lc.kernel
    def kernel():
        n = int(lc.dispatch_id().x)
        function("ab"[n:], n)

    with pytest.raises(lc.CompileError) as raised:
        kernel()
    assert raised.value.args and __file__.rpartition("test_")[0] in str(raised.value)
    return advice(raised.value)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s, n: s + n, "expected str, not a number"),
        (lambda s, n: "a" + b"ab"[n:], "expected bytes, not a str"),
        (lambda s, n: s.translate({}), "no attribute `translate`"),
        (lambda s, n: s.encode("utf-16"), 'the encodings "utf-8"'),
        (lambda s, n: s.encode(errors="ignore"), 'errors="strict"'),
        (lambda s, n: f"{s:{n}}", "known at compile time"),
        (lambda s, n: s is s[1:], "Use `==`"),
    ],
    ids=range(7),
)
def test_what_is_refused(function, message):
    assert message in refusal(function)


def test_a_python_int_that_changes_between_calls(device, capsys):
    @lc.kernel
    def show(n):
        print(n.to_bytes(2), (n + int(lc.dispatch_id().x)).to_bytes(2, "little"), hex(n), chr(n + 64))

    for n in (1, 2, 300):
        device.run(show(n).dispatch(1))
        assert (
            capsys.readouterr().out == f"{n.to_bytes(2)} {n.to_bytes(2, 'little')} {hex(n)} {chr(n + 64)}\n"
        )
