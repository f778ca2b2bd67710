"""Numbers to text and back in kernels, against CPython's `format`, `int` and `float`."""

import math
import random
import struct
from fractions import Fraction

import numpy as np
import pytest

import luisa_lang as lc
from bytecode_frontend.values.kinds import IR_TYPES, format_number, kind_for_dtype
from luisa_lang.strings import numerals
from luisa_lang.strings.numerals import INVALID, NOT_ASCII, OK, OVERFLOW


@lc.kernel
def write_each(values, specs, texts, lengths):
    i = lc.dispatch_id().x
    for k, spec in lc.comptime(list(enumerate(specs))):
        lengths[i, k] = numerals.write(texts[i, k], values[i], spec)


def check_writing(device, values, specs):
    kind = kind_for_dtype(values.dtype)
    bounds = [numerals.longest(kind, spec) for spec in specs]
    texts = device.create_buffer(lc.u32, (len(values), len(specs), max(bounds)))
    lengths = device.create_buffer(lc.i32, (len(values), len(specs)))
    device.run(write_each(device.from_numpy(values), tuple(specs), texts, lengths).dispatch(len(values)))
    texts, lengths = texts.numpy().view(f"U{max(bounds)}")[..., 0], lengths.numpy()
    for k, spec in enumerate(specs):
        expected = [format_number(IR_TYPES[kind], value, spec) for value in values.tolist()]
        assert texts[:, k].tolist() == expected, spec
        assert lengths[:, k].tolist() == list(map(len, expected)), spec
        assert lengths[:, k].max() <= bounds[k], spec


@lc.kernel
def parse_each(codes, lengths, base, statuses, values):
    i = lc.dispatch_id().x
    text = codes[i, : lengths[i]]
    statuses[i], values[i] = numerals.parse_float(text) if base is None else numerals.parse_int(text, base)


def parsed_by_python(text, base):
    if not text.isascii():
        return NOT_ASCII, 0
    try:
        value = float(text) if base is None else int(text, base)
    except ValueError:
        return INVALID, 0
    return (OK, value) if base is None or -(2**63) <= value < 2**63 else (OVERFLOW, 0)


def check_parsing(device, texts, base=None):
    codes = device.from_numpy(np.array(texts).view("u4").reshape(len(texts), -1))
    lengths = device.from_numpy(np.array([len(text) for text in texts], "i4"))
    statuses = device.create_buffer(lc.i32, len(texts))
    values = device.create_buffer(lc.f64 if base is None else lc.i64, len(texts))
    device.run(parse_each(codes, lengths, base, statuses, values).dispatch(len(texts)))
    code = "d" if base is None else "q"  # bits tell the signs of zero and of NaN apart
    for text, status, value in zip(texts, statuses.numpy().tolist(), values.numpy().tolist(), strict=True):
        wanted_status, wanted = parsed_by_python(text, base)
        assert (status, struct.pack(code, value)) == (wanted_status, struct.pack(code, wanted)), text


def integers(dtype, count, seed=0):
    rng, limits = random.Random(seed), np.iinfo(dtype)
    edges = [base**power + step for base in (2, 10) for power in range(64) for step in (-1, 0)]
    sizes = edges + [rng.getrandbits(rng.randint(1, limits.bits)) for _ in range(count)]
    signed = [limits.min, limits.max, *sizes, *(-size for size in sizes)]
    return np.array([value for value in signed if limits.min <= value <= limits.max], dtype)


def floats(dtype, count, seed=0):
    """Edges, `count` of random bits, and as many short decimal and binary fractions, which make ties."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    edges = [
        0.0,
        -0.0,
        math.inf,
        -math.inf,
        math.nan,
        -math.nan,
        9.5,
        99.5,
        999.9995,
        0.5,
        -0.04,
        1e23,
        2e-308,
    ]
    edges += [limits.max, limits.min, limits.tiny, -limits.smallest_subnormal, 2.0**53, 9007199254740994.0]
    edges += [sign * 10.0**power for power in range(-7, 19) for sign in (1, -0.99999999)]
    whole = rng.integers(-(10 ** rng.integers(1, 9, count)), 1000)
    with np.errstate(over="ignore"):
        chosen = np.r_[
            edges, whole / 10.0 ** rng.integers(0, 9, count), whole / 2.0 ** rng.integers(0, 12, count)
        ]
        return np.r_[chosen.astype(dtype), np.frombuffer(rng.bytes(count * limits.bits // 8), dtype)]


def powers_of_two(dtype):
    """With their neighbours. The gap below each is half of that above."""
    limits = np.finfo(dtype)
    powers = np.ldexp(1.0, np.arange(limits.minexp - limits.nmant, limits.maxexp)).astype(dtype)
    return np.r_[powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf)]


def random_spec(rng, letters):
    is_float = rng.choice(letters) in "eEfFgG% "
    letter = rng.choice([x for x in letters if (x in "eEfFgG% ") == is_float])
    parts = [
        ["", "", "", rng.choice(["", "*", "0", "é", "→"]) + rng.choice("<>=^")],
        ["", "", "+", "-", " "],
        ["", "", "z"] if is_float else [""],
        ["", "", "#"],
        ["", "0"],
        ["", str(rng.randint(1, 30))],
        ["", "", "_", "_" if letter in "boxX" else ","],
        ["", f".{rng.randint(0, 3)}", f".{rng.randint(0, 25)}"] if is_float else [""],
        [letter.strip()],
    ]
    return "".join(map(rng.choice, parts))


def mutated(rng, text, alphabet):
    at = rng.randint(0, len(text))
    return text[:at] + rng.choice(["", *alphabet]) + text[at + rng.randint(0, 1) :]


def integer_texts(base, count, seed=0):
    rng, texts = random.Random(seed), ["", " ", "-", "0", "-0", "0_0", "00", "01", "0x", "0_x1", "0b1", "1\0"]
    for value in integers("u8", count, seed).tolist():
        radix = base or rng.choice([2, 8, 10, 16])
        prefix = {2: "0b", 8: "0O", 16: "0x"}.get(radix, "") * (not base or rng.random() < 0.5)
        digits = np.base_repr(value + rng.choice([0, 0, 1, 2**64]), radix)
        text = rng.choice(["", "-", "+", " \t-"]) + prefix + rng.choice([digits, digits.lower()])
        texts += [text, mutated(rng, text, "__0019afgzZxob+- \n\r\x1c\x08\x0e/:@[`{.٣")]
    return texts + [sign + np.base_repr(2**63 + step, base or 10) for sign in "+-" for step in (-1, 0, 1)]


def float_texts(count, seed=0):
    rng = random.Random(seed)
    texts = ["", ".", "e1", "1e", "1e+", ".e1", "1.e1", "-.5", "1_0.0_1e1_0", "1_.0", "1._0", "1e_1", "0e999"]
    texts += ["1e" + "9" * 30, "-1e-" + "9" * 30, "1.7976931348623158e308", "1.7976931348623159e308", "1e1.0"]
    texts += ["2.4703282292062327e-324", "2.4703282292062328e-324", "1e309", "1e-400", "ainfinity", "\0inf"]
    texts += [sign + word for sign in ("", "-", " +") for word in ("inf", "Infinity", "NaN", "infinit")]
    for value in floats("f8", count, seed).tolist():
        texts.append(format(value, rng.choice(["", ".3e", ".25E", "_.8g", "012.5g"])))
    return texts + [mutated(rng, text, "__..eE+-09 \f\x1fnix\xa0") for text in texts]


def halfway_texts(values):
    """Between each float and the next, and off to either side by less than the kept digits can show."""
    texts = []
    for value in values:
        digits = int((Fraction(value) + Fraction(math.ulp(value)) / 2) * 10**1100)
        texts += [f"{digits + step}e-1100" for step in (-1, 0, 1)]
    return texts


# Writing


@pytest.mark.parametrize("dtype", ["i1", "i4", "u4", "i8", "u8"])
def test_decimal_integers(compiled_device, dtype):
    check_writing(compiled_device, integers(dtype, 300), [""])


def test_formats_of_integers(compiled_device):
    check_writing(compiled_device, integers("i8", 100), ["+012,", "#_b", "→^#22X", " =9o", "<07d"])


def test_bools_and_characters(device):
    check_writing(device, np.array([True, False]), ["", "3"])
    check_writing(device, np.array([65, 0xE9, 0x10FFFF], "i4"), ["*^4c"])


def test_formats_of_floats(compiled_device):
    specs = ["", "#", "+z.1f", ".0f", "#.0e", ".30E", "g", "#.3G", ".0", ".17", "014,.2%", "=+9F", ".1100f"]
    rng = random.Random(0)
    check_writing(
        compiled_device, floats("f8", 150), specs + [random_spec(rng, "eEfFgG% ") for _ in range(20)]
    )


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_shortest_digits(compiled_device, dtype):
    check_writing(compiled_device, np.r_[floats(dtype, 1000), powers_of_two(dtype)], [""])


@pytest.mark.slow
def test_a_precision_or_type_shows_the_exact_value_of_an_f32(compiled_device):
    check_writing(compiled_device, floats("f4", 200), ["_", "24", ".12", "f", ".10%"])


@pytest.mark.slow
def test_integers_in_the_formats_of_floats(compiled_device):
    check_writing(compiled_device, integers("u8", 100), [",.1f", ".18e", "g", "%"])


def test_python_numbers_in_local_arrays(device):
    @lc.kernel
    def join(line, count):
        end = 0
        for i in range(count[0]):
            for value, spec in ((-999 * i, ","), (i / 3, ""), (i * 0.125, "6.2f")):
                text = lc.Array[lc.u8, numerals.longest(lc.extend.number_kind(value), spec)]()
                for k in range(numerals.write(text, value, spec)):
                    line[end] = text[k]
                    end += 1

    line = device.create_buffer(lc.u8, 200)
    device.run(join(line, device.from_numpy(np.array([4], "i4"))).dispatch(1))
    expected = "".join(f"{-999 * i:,}{i / 3}{i * 0.125:6.2f}" for i in range(4))
    assert line.numpy().tobytes().rstrip(b"\0").decode() == expected


def test_floats_of_every_type_and_format_share_their_code():
    @lc.kernel
    def write_all(singles, doubles, count):
        for width in lc.comptime(range(count)):
            for value in (singles[0], doubles[0]):
                doubles[1] += numerals.write(lc.Array[lc.u8, 400 + width](), value, f"{width + 1}.{width}f")

    def size(count):
        return len(write_all(np.zeros(1, "f4"), np.zeros(2), count).assembly("cpu"))

    assert size(5) < 2 * size(1)


@pytest.mark.parametrize(
    ("value", "spec", "error", "words"),
    [
        (1, "n", lc.CompileError, "not available"),
        (1.5, "d", ValueError, "Unknown format code"),
        (1, ".2", ValueError, "Precision not allowed"),
        (1, "→>5", lc.CompileError, "does not fit"),
        (256, "c", OverflowError, "not in range"),
        (-1, "c", OverflowError, "not in range"),
    ],
)
def test_what_cannot_be_written_is_refused(each, value, spec, error, words):
    with pytest.raises(error, match=words):
        each(lambda x: numerals.write(lc.Array[lc.u8, 32](), x, spec), [value])


# Parsing


@pytest.mark.parametrize("base", [10, 0, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 16, 36))])
def test_parse_int(compiled_device, base):
    check_parsing(compiled_device, integer_texts(base, 1000), base)


def test_conversions_run_as_ordinary_python():
    python = lc.Device("python")
    check_writing(python, floats("f4", 5), ["", "+.2e"])
    check_parsing(python, integer_texts(0, 0)[::5], 0)
    check_parsing(python, float_texts(0))


def test_parse_int_refuses_a_bad_base(each):
    with pytest.raises(ValueError, match="base must be"):
        each(lambda x: numerals.parse_int(lc.Array[lc.u8, 1](x), 37)[1], [49])


def test_parse_float(compiled_device):
    check_parsing(compiled_device, float_texts(500))


def test_parse_float_breaks_ties_by_the_last_of_any_number_of_digits(compiled_device):
    values = [abs(value) for value in floats("f8", 30).tolist() if math.isfinite(value)]
    long_zeros = ["0." + "0" * 1300 + "1e1301", "1" + "0" * 1300 + "e-1300"]
    check_parsing(compiled_device, halfway_texts([*values, 2.0**-1022 - 5e-324]) + long_zeros)
