"""`explain()` names the lines that cost time, and no others."""

import numpy as np
import pytest

import luisa_lang as lc

X, INDICES = np.zeros(64, "f4"), np.zeros(64, "i4")


def remarks(text):
    """By the source of each line."""
    found = {}
    for line in text.partition("\nWhat to try:")[0].splitlines()[1:]:
        if line.startswith(" "):
            found[source].append(line.strip())
        else:
            found[source := line.partition(": ")[2]] = []
    return found


@lc.func
def pick(x, index):
    return x[index]


@lc.kernel
def slow(x, indices, out):
    i = lc.dispatch_id().x
    total = x[i]
    for k in range(len(indices)):
        total += pick(x, indices[k] * i)
        if total > 10 or total < -10:
            break
    if total < 0:
        total = lc.f32(lc.sqrt(lc.f64(total)))
    out[indices[i]] = total


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_each_cost_is_at_its_line(target):
    assert remarks(slow(X, INDICES, X.copy()).dispatch(64).explain(target)) == {
        "return x[index]": ["gathers from `x`", "checks for IndexError inside a loop"],
        "if total > 10 or total < -10:": [
            "diverges: neighbouring threads may leave the loop at different passes"
        ],
        "if total < 0:": ["diverges: neighbouring threads may take different paths"],
        "total = lc.f32(lc.sqrt(lc.f64(total)))": ["computes in f64"],
        "out[indices[i]] = total": ["scatters to `out`"],
    }


def test_the_costliest_line_and_its_advice_come_first():
    @lc.kernel
    def ranked(x, indices, out):
        i = lc.dispatch_id().x
        total = lc.f32(lc.f64(x[i]) * 0.1)
        total += x[indices[i]]
        for k in range(50):
            lc.atomic_add(out, k, total)

    text = ranked(X, INDICES, X.copy()).dispatch(64).explain()
    assert [found[0].split()[0] for found in remarks(text).values()] == ["atomic:", "gathers", "computes"]
    first, second, third = text.partition("What to try:\n")[2].splitlines()
    assert "lc.owned" in first and "neighbouring elements" in second and "f32" in third


def test_a_helper_costs_as_often_as_it_is_called():
    @lc.kernel
    def twice(x, indices, out):
        i = lc.dispatch_id().x
        out[i] = x[indices[i]] + x[indices[i] + 1]
        for k in range(len(indices)):
            out[i] += pick(x, indices[k] * i)

    assert next(iter(remarks(twice(X, INDICES, X.copy()).explain()))) == "return x[index]"


def test_a_kernel_without_costs_says_so():
    @lc.kernel
    def move(points, flag):
        if flag > 0:
            points[lc.dispatch_id().x] += lc.exp(lc.float3(1) * points[0].x) ** 1.5

    heading, verdict = move(lc.view(np.zeros((8, 3), "f4"), lc.float3), lc.i32(1)).explain().splitlines()
    assert heading.startswith("move on the CPU") and verdict.startswith("No gathers")


def test_the_size_of_a_dispatch_rules_out_checks():
    @lc.kernel
    def window(x, out):
        i = lc.dispatch_id().x
        for k in range(5):
            out[i] += x[i + 2 * k]

    bound = window(X, X.copy())
    assert "inside a loop" in bound.explain() and "inside a loop" in bound.dispatch(57).explain()
    assert "inside a loop" not in bound.dispatch(56).explain()


def test_a_check_that_is_made_before_the_loop_is_not_in_it():
    @lc.kernel
    def rows(x, ends, out):
        i = lc.dispatch_id().x
        for k in range(ends[i]):
            out[i] += x[k + 1]

    text = rows(X, INDICES, X.copy()).explain()
    assert "diverges" in text and "checks" not in text


def test_it_needs_no_source():
    names = {"lc": lc}
    exec("def transposed(a, b):\n    x, y = lc.dispatch_id().xy\n    b[y, x] = a[x, y]", names)
    text = lc.kernel(names["transposed"])(np.zeros((32, 32), "f4"), np.zeros((32, 32), "f4")).explain()
    assert text.splitlines()[1:3] == ["<string>:3:", "    gathers from `a`"]


def test_another_target_is_refused():
    with pytest.raises(ValueError, match='"cpu" or "cuda"'):
        slow(X, INDICES, X).explain("metal")
