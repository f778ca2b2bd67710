"""Threads and iterations that conflict are refused, and those that only seem to stay parallel."""

import numpy as np
import pytest

import luisa_lang as lc
from lowering.analysis.sharing import dependence, verdicts
from lowering.analysis.sharing.solver import LinearForm, is_impossible

pytestmark = pytest.mark.usefixtures("planned")


def define(header, body):
    names = {"lc": lc, "np": np}
    exec(header + "".join(f"    {line}\n" for line in body.splitlines()), names)
    return names["f"]


def kernel(body):
    return lc.kernel(define("def f(a, b):\n    i, y, _ = lc.dispatch_id()\n", body))


def loop(body, device="cpu"):
    return lc.jit(define("def f(a, g, n, h):\n", body + "\nreturn a, g"), device=device)


def arguments(h=4):
    return np.arange(4096.0) * 37 % 101, np.arange(4096.0).reshape(64, 64), 64, h


REFUSED_KERNELS = {
    "neighbour": ("a[i] += a[i - 1]", "reads an element of `a`"),
    "far apart": ("a[i] = a[(i + 32) % 64]", "reads an element of `a`"),
    "one element": ("a[0] = b[i]", "both write one element of `a`"),
    "pairs": ("a[i // 2] = i", r"threads \(\d+, 0, 0\) and"),
    "a sum that is read": ("a[0] += 1\nb[i] = a[0]", "reads an element of `a`"),
    "a counter": ("slot = a[0]\na[0] = slot + 1\nb[i] = slot", "reads an element of `a`"),
    "a running minimum": ("a[i] = min(a[i], a[i - 1])", "reads an element of `a`"),
    "a reset": ("if i == 0:\n a[0] = 0\nlc.atomic_add(a, 0, 1)", "both write"),
    "updates that do not commute": ("a[0] += 1\na[0] *= 2", "both write"),
    "a recurrence": ("a[0] = a[0] * 2 + b[i]", "`a`"),
    "one at an index from data": ("k = int(b[i])\nif i > a[k]:\n a[k] = i", r"a\[k\] = max"),
    "a hand-made maximum": ("if b[i] > a[0]:\n a[0] = b[i]", "lc.atomic_max"),
}


@pytest.mark.parametrize(("body", "cause"), REFUSED_KERNELS.values(), ids=REFUSED_KERNELS)
def test_a_kernel_is_refused(compiled_device, body, cause):
    a, b = (compiled_device.create_buffer(lc.f64, 64) for _ in range(2))
    with pytest.raises(lc.CompileError, match=cause):
        compiled_device.run(kernel(body)(a, b).dispatch(64))
    assert not a.numpy().any()
    compiled_device.run(kernel(body)(a, b).dispatch(1))


HARMLESS_KERNELS = {
    "one value": "a[0] = 1",
    "the same element's value": "j = min(i, 40)\na[j] = b[j] * 2",
    "one value that is read twice": "a[i] = b[0]\na[63 - i] = b[0]",
    "a flag": "if b[i] > 3:\n a[0] = 1",
    "a single match": "if b[i] == 7:\n a[0] = i",
    "one thread": "if i == 5:\n a[0] = b[i]",
    "a swap of halves": "if i < 32:\n a[i], a[63 - i] = a[63 - i], b[i]",
    "bits reversed": "j = 0\nfor k in range(6):\n j = 2 * j + (i >> k & 1)\na[j] = a[j] * a[j] + b[i]",
}


@pytest.mark.parametrize("body", HARMLESS_KERNELS.values(), ids=HARMLESS_KERNELS)
def test_a_kernel_is_accepted(compiled_device, body, settings):
    settings(detect_races=False)
    results = []
    for device in (lc.Device("python"), compiled_device):
        a, b = device.from_numpy(np.arange(64.0) + 2), device.from_numpy(np.arange(64.0))
        device.run(kernel(body)(a, b).dispatch(64))
        results.append(a.numpy().tolist())
    assert results[0] == results[1]


def test_arguments_that_overlap_and_a_large_dispatch(compiled_device):
    a, shift = compiled_device.create_buffer(lc.f32, 1 << 22), kernel("a[i] = b[i] + 1")
    compiled_device.run([shift(a, a).dispatch(len(a)), shift(a[::2], a[1::2]).dispatch(len(a) // 2)])
    assert a[:4].numpy().tolist() == [2, 1, 2, 1]
    with pytest.raises(lc.CompileError, match=r"`a` \(which overlaps `b`\)"):
        compiled_device.run(shift(a[1:], a[:-1]).dispatch(len(a) - 1))


def test_arguments_that_overlap_where_data_decides(compiled_device):
    x, lower = compiled_device.from_numpy(np.arange(9.0)), kernel("if a[i] > b[i]:\n    a[i] -= 3")
    with pytest.raises(lc.CompileError, match=r"`a` \(which overlaps `b`\)"):
        compiled_device.run(lower(x[1:], x[:-1]).dispatch(8))
    compiled_device.run([lower(x, x).dispatch(9), lower(x[1::2], x[:-1:2]).dispatch(4)])
    assert x.numpy().tolist() == [0, -2, 2, 0, 4, 2, 6, 4, 8]


def test_barriers_order_only_a_block(compiled_device):
    @lc.kernel(block_size=32)
    def rotate(out, barriers):
        tile, t = lc.shared(lc.i32, 32), lc.thread_id().x
        tile[t] = t
        for _ in range(3):
            lc.sync_block()
            value = tile[(t + 1) % 32]
            if barriers == 2:
                lc.sync_block()
            tile[t] = value
        out[t] = value + lc.block_id().x

    out = compiled_device.create_buffer(lc.i32, 32)
    compiled_device.run(rotate(out, 2).dispatch(32))
    assert (out.numpy() == np.roll(np.arange(32), -3)).all()
    with pytest.raises(lc.CompileError, match=r"(?s)a shared array.*lc.sync_block"):
        compiled_device.run(rotate(out, 1).dispatch(32))
    with pytest.raises(lc.CompileError, match="both write one element of `out`"):
        compiled_device.run(rotate(out, 2).dispatch(64))


def test_swapping_compounds(device):
    points = device.from_numpy(np.float32([[1, 2], [3, 4]]), lc.float2)
    in_place = "a[int(b[0])], a[int(b[1])] = a[int(b[1])], a[int(b[0])]"
    for body in in_place, "a[0], a[1] = a[1], a[0]", "kept = a[0]\na[0] = a[1]\na[1] = kept":
        with pytest.raises(lc.CompileError, match=r"(?s)would not swap.*lc.copy"):
            kernel(body)(points, device.from_numpy(np.arange(2)))
    device.run(kernel("a[0], a[1] = a[1], lc.copy(a[0])")(points, 0).dispatch(1))
    assert points.numpy().tolist() == [[3, 4], [1, 2]]


REFUSED_LOOPS = {
    "rows": "for i in lc.prange(1, n):\n g[i] += g[i - 1]",
    "transpose": "for i in lc.prange(n):\n for j in range(n):\n  g[i, j] = g[j, i]",
    "periodic": "for i in lc.prange(n):\n a[i] = a[(i - 1) % n]",
    "negative index": "for i in lc.prange(n):\n g[0, i] = g[0, i - n + 1]",
    "with a reduction": "s = 0.0\nfor i in lc.prange(n):\n s += a[i + h]\n a[i] = 0",
    "one colour only": "for i in lc.prange(2, n):\n if i % 2 == 0:\n  a[i] = a[i - 2]",
    "rows that are too long": "for i in lc.prange(8):\n for j in range(h + 1):\n  a[i * h + j] = i",
    "a wide triangle": "for i in lc.prange(n):\n for j in range(i + 2):\n  a[i * (i + 1) // 2 + j] = i",
    "floats": "for i in lc.prange(n):\n a[int(i * 0.5)] = g[0, i]",
}


@pytest.mark.parametrize("body", REFUSED_LOOPS.values(), ids=REFUSED_LOOPS)
def test_a_loop_is_refused(body):
    with pytest.raises(lc.CompileError, match="this parallel loop"):
        loop(body)(*arguments())


PROVEN_LOOPS = {
    "strides": "for i in lc.prange(n):\n a[2 * i] = a[2 * i + 1] + a[2 * i + 3]",
    "steps": "for i in lc.prange(h, n, 2 * h):\n a[i] += a[i - h]",
    "halves": "for i in lc.prange(n):\n a[i] = a[i + n]",
    "mirror": "for i in lc.prange(n // 2):\n a[i], a[n - 1 - i] = a[n - 1 - i], a[i]",
    "red-black, by test": """for i in lc.prange(1, n - 1):
 for j in range(1, n - 1):
  if (i + j) % 2 == h % 2:
   g[i, j] = (g[i - 1, j] + g[i + 1, j] + g[i, j - 1] + g[i, j + 1]) / 4""",
    "red-black, stored by test": """for i in lc.prange(1, n - 1):
 mean = (a[i - 1] + a[i + 1]) / 2
 if i % 2:
  a[i] = mean""",
    "red-black, by step": """for i in lc.prange(1, n - 1):
 for j in range(1 + (i + h) % 2, n - 1, 2):
  g[i, j] = (g[i - 1, j] + g[i + 1, j] + g[i, j - 1] + g[i, j + 1]) / 4""",
    "red-black, by branch": """for i in lc.prange(1, n - 1):
 first = 1 if i & 1 else 2
 for j in range(first, n - 1, 2):
  g[i, j] = g[i - 1, j] - g[i + 1, j]""",
    "transpose": "for i in lc.prange(n):\n for j in range(i + 1, n):\n  g[i, j], g[j, i] = g[j, i], g[i, j]",
    "elimination": "for i in lc.prange(h + 1, n):\n g[i, h:] -= g[i, h] * g[h, h:]",
    "packed triangle": "for i in lc.prange(n):\n for j in range(i + 1):\n  a[i * (i + 1) // 2 + j] = g[i, j]",
    "condensed distances": """for i in lc.prange(n):
 for j in range(i + 1, n):
  a[n * i - i * (i + 1) // 2 + j - i - 1] = g[i, j]""",
    "butterfly": """for t in lc.prange(n):
 i = t // h * 2 * h + t % h
 a[i], a[i + h] = a[i] + a[i + h], a[i] - a[i + h]""",
    "bitonic": """for i in lc.prange(n):
 other = i ^ h
 if other > i and (a[i] > a[other]) == (i & 4 * h == 0):
  a[i], a[other] = a[other], a[i]""",
    "with a reduction": "s = 0.0\nfor i in lc.prange(n):\n s += a[2 * i + 1]\n a[2 * i] = i",
}


@pytest.mark.parametrize("body", PROVEN_LOOPS.values(), ids=PROVEN_LOOPS)
def test_a_loop_is_proven_independent(compiled_device, body, monkeypatch, planned):
    monkeypatch.setattr(verdicts, "Inspector", None)
    function = loop(body, compiled_device)
    for h in (4, 1, 8):
        for ours, expected in zip(function(*arguments(h)), function.py_func(*arguments(h)), strict=True):
            assert (ours == expected).all()
    assert "runs serially" not in function.explain(*arguments(4))


def test_a_loop_is_tested_for_its_sizes(planned):
    squares = loop("for i in lc.prange(n):\n a[i * i * i % (h + 97)] = i")
    assert (squares(*arguments(4))[0] == squares.py_func(*arguments(4))[0]).all()
    assert planned == [(64,)]
    with pytest.raises(lc.CompileError, match="several iterations"):
        squares(*arguments(3))


def test_a_loop_in_doubt_runs_serially(monkeypatch):
    best = loop("for i in lc.prange(n):\n if g[1, i] % 7 > a[0]:\n  a[0], a[1] = g[1, i] % 7, i")
    with pytest.warns(lc.KernelWarning, match="runs serially: depending on the data"):
        assert (best(*arguments())[0] == best.py_func(*arguments())[0]).all()
    monkeypatch.setattr(verdicts, "_INSPECTED", {False: 16, True: 32})
    body = "for i in lc.prange(n):\n a[i * i * i % 101] = i"
    with pytest.warns(lc.KernelWarning, match=r"runs serially: the compiler cannot tell.*lc.owned\(a\)"):
        serial = loop(body)(*arguments())[0]
    assert (loop(body.replace("a[", "lc.owned(a)["))(*arguments())[0] == serial).all()


def test_scratch_space_of_a_length_from_data(planned):
    shared = loop("for i in lc.prange(n):\n for j in range(int(g[0, i]) % 3):\n  a[j] = i\n  g[1, i] += a[j]")
    with pytest.warns(lc.KernelWarning, match="runs serially"):
        assert (shared(*arguments())[1] == shared.py_func(*arguments())[1]).all()
    rows = loop("for i in lc.prange(n):\n for j in range(int(g[0, i]) % 3):\n  a[i * h + j] = i")
    assert (rows(*arguments())[0] == rows.py_func(*arguments())[0]).all() and planned == [(64,)]


def test_a_counter_that_picks_slots(device):
    def fill(i, cells, counts, lists):
        if cells[i] >= 0:
            k = cells[i]
            lists[k, counts[k]] = i
            counts[k] += 1

    def in_a_loop(cells, counts, lists):
        for i in lc.prange(len(cells)):
            fill(i, cells, counts, lists)
        return lists

    def arrays():
        return np.arange(64) % 4, np.zeros(4, int), np.zeros((4, 16), int)

    in_threads = lc.kernel(lambda *given: fill(lc.dispatch_id().x, *given))
    with pytest.raises(lc.DataRaceError if device.name == "python" else lc.CompileError, match="atomic_add"):
        device.run(in_threads(*map(device.from_numpy, arrays())).dispatch(64))
    with pytest.warns(lc.KernelWarning, match="runs serially"):
        assert (lc.jit(in_a_loop)(*arrays()) == in_a_loop(*arrays())).all()


def test_one_proof_serves_a_time_loop(monkeypatch):
    proofs, prove = [], dependence.is_impossible
    monkeypatch.setattr(dependence, "is_impossible", lambda formulas: proofs.append(1) or prove(formulas))
    eliminate = loop(
        "for i in lc.prange(h + 1, n):\n for j in range(h, n):\n  g[i, j] = g[i, j] * g[h, j] + 1"
    )
    for h in range(14):  # beyond the plans for exact sizes
        eliminate(*arguments(h))
    before = len(proofs)
    for h in range(14, 28):
        assert (eliminate(*arguments(h))[1] == eliminate.py_func(*arguments(h))[1]).all()
    assert len(proofs) == before > 0


def test_shortest_paths_are_not_refused(compiled_device):
    paths = loop("for i in lc.prange(n):\n g[i, :] = np.minimum(g[i, :], g[i, h] + g[h, :])")
    with pytest.warns(lc.KernelWarning, match="runs serially: depending on the data"):
        assert (paths(*arguments())[1] == paths.py_func(*arguments())[1]).all()
    distances = compiled_device.from_numpy(np.array([[0, 1, 9], [1, 0, 1], [9, 1, 0]]))
    compiled_device.run(kernel("a[y, i] = min(a[y, i], a[y, b] + a[b, i])")(distances, 1).dispatch(3, 3))
    assert distances[0, 2] == 2


def test_the_solver_never_denies_a_solution():
    random, grid = np.random.default_rng(0), np.mgrid[-4:5, -4:5, -4:5].reshape(3, -1)
    box = [LinearForm.of(x) * sign + 4 >= 0 for x in range(3) for sign in (1, -1)]
    outcomes = []
    for _ in range(500):
        rows, holds, constraints = random.integers(-6, 7, (4, 4)), True, []
        for number, (*factors, constant) in enumerate(rows.tolist()):
            form, values = (
                LinearForm({x: n for x, n in enumerate(factors) if n}, constant),
                factors @ grid + constant,
            )
            constraints.append(form >= 0 if number else form.equals(0))
            holds &= values >= 0 if number else values == 0
        outcomes.append((is_impossible([*box, *constraints]), holds.any()))
    assert (True, True) not in outcomes
    assert outcomes.count((True, False)) > 4 * outcomes.count((False, False))
