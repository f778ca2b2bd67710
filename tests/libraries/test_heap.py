"""The heap, its lists and maps, and the shared map, against Python's. Each kernel takes many cases."""

import random
import re
from collections import Counter

import numpy as np
import pytest

import luisa_lang as lc
from examples import word_count
from tests.support.messages import advice

pytestmark = pytest.mark.every_python

# Lists and maps: a function follows random steps, with Python's container and with ours.


@lc.kernel(heap_size=1 << 16)
def follow(function, container, steps, out):
    i = lc.dispatch_id().x
    function(container(), steps[i], out[i])


def agree(device, function, container, weights, faults=()):
    """A step is an operation and two numbers, and leaves one number. Each fault is a step and its error."""
    rng = np.random.default_rng(0)
    threads, length = (2, 100) if device.name == "python" else (16, 200)
    steps = rng.integers(-40, 40, (threads, length, 3))
    steps[..., 0] = rng.choice(len(weights), (threads, length), p=np.divide(weights, sum(weights)))
    steps[::2, :, 1] //= 8  # so that they meet the same keys again
    expected = np.zeros((threads, length), "i8")
    for rows, results in zip(steps.tolist(), expected):
        function([] if issubclass(container, list) else {}, rows, results)
    out = device.create_buffer(lc.i64, expected.shape)
    device.run(follow(function, container, device.from_numpy(steps), out).dispatch(threads))
    for thread, step in np.argwhere(out.numpy() != expected)[:1]:
        pytest.fail(f"thread {thread} differs at step {step}, which is {steps[thread, step]}")
    for step, error in faults:
        steps[1, -1] = step
        with pytest.raises(error, match=None if device.name == "python" else "test_heap.py"):
            device.run(follow(function, container, device.from_numpy(steps), out).dispatch(threads))


def digest(numbers):
    """It depends on their order."""
    total = 1
    for number in numbers:
        total = (total * 31 + int(number)) % 1_000_003
    return total


def list_steps(items, steps, out):
    for n in range(len(steps)):
        op, a, b, result = int(steps[n][0]), int(steps[n][1]), int(steps[n][2]), 0
        if op == 0:
            items.append(a)
        elif op == 1:
            items.insert(a, b)
        elif op == 2 and (-len(items) <= a < len(items) or b == 99):
            result = int(items.pop(a))
        elif op == 3 and (-len(items) <= a < len(items) or b == 99):
            items[a] += b
        elif op == 4 and (a in items or b == 99):
            result = items.index(a) + 100 * items.count(a)
            items.remove(a)
        elif op == 5:
            del items[a:b]
        elif op == 6 and len(items) < 30:
            items += items
        elif op == 7:
            items.sort(reverse=a > 0)
        elif op == 8:
            with lc.heap_scope():
                result = digest(items[a:b:-2]) + (items[:a] < items[b:])
        elif op == 9:
            items.clear()
        out[n] = digest(items) + result * 1_000_003


def test_a_list(device):
    faults = [((op, 999, 99), error) for op, error in [(2, IndexError), (3, IndexError), (4, ValueError)]]
    agree(device, list_steps, lc.List[lc.i16], [30, 15, 10, 8, 8, 2, 2, 3, 5, 0.5], faults)


def dict_steps(key_of, number_of):
    def function(table, steps, out):
        for n in range(len(steps)):
            op, key, b, result = int(steps[n][0]), key_of(int(steps[n][1])), int(steps[n][2]), 0
            if op == 0:
                table[key] = table.get(key, 7) + b
            elif op == 1 and (key in table or b == 99):
                result = table.pop(key)
            elif op == 2 and (table or b == 99):
                key, result = table.popitem()
            elif op == 3:
                table.clear()
            total = len(table) + number_of(key)
            for key, value in table.items():
                total = (total * 31 + number_of(key) + 1000 * int(value)) % 1_000_003
                if op == 4:
                    table.clear()
            out[n] = total + int(result) * 1_000_003

    return function


TEXT = "aé😀\0" * 3 + "aaaaaaab" * 9
DATA = TEXT.encode()
KEYS = {
    lc.i64: dict_steps(lambda a: a << 40, lambda key: int(key) >> 40),
    str: dict_steps(lambda a: TEXT[a % 7 : a + 40], lambda key: len(key) + (ord(key[0]) if key else 0)),
    bytes: dict_steps(lambda a: DATA[a % 7 : a + 40], lambda key: len(key) + (key[0] if key else 0)),
}


@pytest.mark.parametrize("key", [lc.i64, *(pytest.param(k, marks=pytest.mark.slow) for k in (str, bytes))])
def test_a_map(device, key):
    faults = [((1, 41, 99), KeyError), ((4, 0, 0), RuntimeError)]
    agree(device, KEYS[key], lc.Dict[key, lc.i32], [60, 30, 5, 0.4], faults)


@lc.struct
class Point:
    x: lc.i32
    y: lc.i32


def nested_steps(groups, steps, out):
    """What is made in a scope and stored in an older container outlives the scope."""
    points = [] if type(out) is np.ndarray else lc.List[Point]()
    points.append(Point(0, 0))
    first = points[0]
    for n in range(len(steps)):
        op, a, b = int(steps[n][0]), int(steps[n][1]), int(steps[n][2])
        with lc.heap_scope():
            if op == 0:
                groups.setdefault(a % 5, lc.List[bytes]()).append(DATA[b:][:3] + b"!")
            elif op == 1:
                points.append(Point(a, b))
            else:
                points.sort(key=lambda point: int(point.x) % 3, reverse=a > 0)
        with lc.heap_scope():
            lc.malloc(lc.i64, 100)  # it clears whatever was given back
        first.y += 1
    out[0] = digest(code for group in groups.values() for data in group for code in data)
    out[1] = digest(point.x + 99 * point.y for point in points)


@pytest.mark.slow
def test_containers_of_containers_and_structs_across_scopes(device):
    agree(device, nested_steps, lc.Dict[lc.u8, lc.List[bytes]], [9, 4, 1])


def test_on_the_host_they_convert_what_they_take():
    numbers, table = lc.List[lc.u8]([1, 2.5]), lc.Dict[lc.u8, lc.f32]({1: 2})
    assert (numbers + [3], table) == ([1, 2, 3], {1: 2.0})
    assert {type(n) for n in numbers * 2} == {lc.u8} and 257 not in table
    with pytest.raises(OverflowError, match="the key 257 does not fit u8"):
        table[257] = 0
    with pytest.raises(TypeError, match="a key must be an integer type, str or bytes"):
        lc.Dict[lc.f32, lc.f32]
    with pytest.raises(TypeError, match="needs a type in brackets"):
        lc.List()


# lc.malloc and scopes


def allocate(sizes, out):
    i = lc.dispatch_id().x
    kept = lc.malloc(lc.i64, 1)
    kept[0] = i
    for n in range(3):  # only reuse makes this fit
        with lc.heap_scope():
            grid = lc.malloc(lc.i32, (sizes[i, 0], sizes[i, 1]))
            for r in range(grid.shape[0]):
                for c in range(grid.shape[1]):
                    out[i] += grid[r, c] + 1
                    grid[r, c] = -1
            if n % 2:
                continue
    out[i] += kept[0]


@pytest.mark.parametrize("checked", [True, False])
def test_malloc_gives_zeros_until_the_heap_is_full(device, checked):
    kernel = lc.kernel(heap_size=128, checked=checked)(allocate)

    def run(*sizes):
        out = device.create_buffer(lc.i64, len(sizes))
        device.run(kernel(device.from_numpy(np.array(sizes)), out).dispatch(len(sizes)))
        assert out.numpy().tolist() == [3 * r * c + i for i, (r, c) in enumerate(sizes)]

    for sizes in [(1, 31), (2**31, 2**31), (2**32, 2**32), (2**63 - 1, 2**63 - 1), (2**62, 1)]:
        with pytest.raises(MemoryError, match="heap_size=128"):
            run((1, 1), sizes)
    for sizes in [(-1, 1), (-1, -1), (0, -(2**63))]:
        with pytest.raises(ValueError, match="cannot be negative"):
            run((1, 1), sizes)
    run(*[(5, 6), (0, 0), (30, 1), (0, 9), (3, 3)] * (1 if device.name == "python" else 60))


def test_all_heaps_together_have_a_limit(compiled_device, settings):
    settings(max_heap_bytes=1000)
    sizes, out = compiled_device.create_buffer(lc.i64, (8, 2)), compiled_device.create_buffer(lc.i64, 8)
    bound = lc.kernel(heap_size=128)(allocate)(sizes, out)
    with pytest.raises(MemoryError, match=r"8 threads with heap_size=128 .*max_heap_bytes"):
        compiled_device.run(bound.dispatch(8))
    compiled_device.run(bound.dispatch(7))


@lc.kernel(heap_size=250)
def grow(which, out):
    i = lc.dispatch_id().x
    items, table, text = lc.List[lc.u8](), lc.Dict[lc.i32, lc.i32](), b""
    for n in range(out[i]):
        if which[i] == 0:
            items.append(1)
        elif which[i] == 1:
            table[n] = n
        else:
            text += b"ab"
    out[i] = len(items) + len(table) + len(text)


@pytest.mark.slow
def test_whatever_grows_faults_at_the_users_line(compiled_device):
    def run(*counts):
        out = compiled_device.from_numpy(np.array(counts))
        compiled_device.run(grow(compiled_device.from_numpy(np.arange(3)), out).dispatch(3))
        return out.numpy().tolist()

    for counts, line in [((999, 0, 0), "items.append"), ((0, 9, 0), r"table\[n\]"), ((0, 0, 99), r"text \+")]:
        with pytest.raises(MemoryError, match=f"(?s)heap_size=250.*{line}"):
            run(*counts)
    assert run(186, 8, 93) == [186, 8, 186]


# The shared map


@lc.kernel
def tally(counts, owners, key_of, numbers, seen):
    i = lc.dispatch_id().x
    key = key_of(int(numbers[i]))
    lc.atomic_add(counts, key, 1)
    seen[i] = owners.setdefault(key, i) if key in counts and len(counts) > 0 else -1


KEY_OF = {
    lc.i64: lambda n: n << 32,
    str: lambda n: TEXT[n % 7 : n // 7],
    bytes: lambda n: DATA[n % 7 : n // 7],
}


@pytest.mark.parametrize("key", [lc.i64, *(pytest.param(k, marks=pytest.mark.slow) for k in (str, bytes))])
def test_threads_share_a_map(device, key):
    threads = 100 if device.name == "python" else 20_000
    numbers = random.Random(0).choices(range(-200 if key is lc.i64 else 0, 280), k=threads)
    keys, seen = [*map(KEY_OF[key], numbers)], device.create_buffer(lc.i32, threads)
    expected, longest = Counter(keys), 1 if key is lc.i64 else max(map(len, keys))

    def maps(capacity, key_length):
        return [lc.SharedDict(device, key, lc.i32, capacity, key_length=key_length) for _ in range(2)]

    def run(*shared):
        device.run(tally(*shared, KEY_OF[key], device.from_numpy(np.array(numbers)), seen).dispatch(threads))

    for capacity in (1, len(expected) - 1):
        counts, owners = maps(capacity, longest)
        for _ in range(2):
            with pytest.raises(MemoryError, match=f"SharedDict is full; raise its capacity={capacity}\\b"):
                run(counts, owners)
            assert len(counts) == len(counts.to_dict()) <= capacity
    if key is not lc.i64:
        with pytest.raises(ValueError, match=f"of {longest} \\w+ is longer than key_length={longest - 1}"):
            run(*maps(999, longest - 1))
    counts, owners = maps(len(expected), longest)
    run(counts, owners)
    assert counts.to_dict() == expected and len(counts) == len(expected)
    winners = owners.to_dict()
    assert seen.numpy().tolist() == [winners[k] for k in keys]
    assert all(keys[thread] == k for k, thread in winners.items())
    assert [counts[k] for k in keys[:5]] == [expected[k] for k in keys[:5]]
    counts.clear()
    assert (len(counts), counts.get(keys[0]), keys[0] in counts) == (0, None, False)
    run(counts, owners)
    assert counts.to_dict() == expected


@lc.kernel(heap_size=8192)
def fill(shared, key_of, failing):
    i = int(lc.dispatch_id().x)
    assert i != failing
    shared[key_of(i)] = i


@pytest.mark.parametrize(("key", "key_of"), [(lc.i64, lambda n: n), (str, lambda n: f"{n:1000}")])
def test_a_fault_leaves_no_key_half_added(compiled_device, key, key_of):
    """A later launch would wait for it for ever."""
    for count in range(301, 4000, 190):
        for capacity, failing, error in [(count, -1, MemoryError), (4096, count, AssertionError)]:
            shared = lc.SharedDict(compiled_device, key, lc.i32, capacity, key_length=1024)
            with pytest.raises(error):
                compiled_device.run(fill(shared, key_of, lc.i32(failing)).dispatch(4096))
            assert (
                len(shared) == np.count_nonzero(shared._states.numpy()) == (shared._states.numpy() > 1).sum()
            )


def test_the_host_uses_a_shared_map(device):
    shared = lc.SharedDict(device, str, lc.float2, 2, key_length=3)
    shared["é😀"] = lc.float2(1, 2)
    for key, value, error in [("a", "text", TypeError), (1, (0, 0), TypeError), ("long", (0, 0), ValueError)]:
        with pytest.raises(error):
            shared[key] = value
    shared["a"] = (3, 4)
    with pytest.raises(MemoryError, match="capacity=2"):
        shared[""] = (5, 6)
    with pytest.raises(KeyError):
        shared["too long to be there"]
    assert {key: value.tolist() for key, value in shared.to_dict().items()} == {"a": [3, 4], "é😀": [1, 2]}
    with pytest.raises(TypeError, match="to_dict"):
        list(shared)
    for capacity, key_length in [(0, 1), (-1, 1), (2**40, 1), (1, 0), (1, 1025)]:
        with pytest.raises(ValueError, match="capacity must be from 1"):
            lc.SharedDict(device, str, lc.i32, capacity, key_length=key_length)


@pytest.mark.slow
def test_the_word_count_example(device, tmp_path, capsys):
    rng, words = random.Random(0), ["the", "The", "a", "naïve", "日本語", "x" * 64, "it's"]
    text = "".join(rng.choice(words) + rng.choice([" ", "\n", "\t \r\n"]) for _ in range(60)) + "end"
    (path := tmp_path / "text").write_bytes(text.encode())
    assert word_count.main([str(path), "--device", device.name]) == 0
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert {word: int(count) for count, word in printed} == Counter(text.lower().split())
    assert word_count.count_words(device, b"") == {}
    for data, cause in [(b"x" * 9999, "longer than"), (None, "No such file")]:
        path.write_bytes(data) if data else path.unlink()
        assert word_count.main([str(path), "--device", device.name]) == 1
        assert cause in capsys.readouterr().err


# Refusals


def escaping(make):
    def function(n, shared):
        with lc.heap_scope():
            made = make(n)
        return made[0]

    return function


def returned_from_a_scope(n, shared):
    with lc.heap_scope():
        return lc.malloc(lc.i32, n)


def kept_for_the_next_pass(n, shared):
    text = ""
    for _ in range(n):
        with lc.heap_scope():
            text += "a"


def stored_to_a_slice(n, shared):
    lc.List[lc.i32]()[:n] = [1]


def deleted(n, shared):
    del shared[n]


ON_THE_HOST, Table = lc.List[lc.i32]([1]), lc.Dict[lc.i32, lc.i32]
REFUSED = [
    (escaping(lambda n: lc.malloc(lc.i32, n)), "made in the lc.heap_scope"),
    (escaping(lambda n: lc.malloc(lc.i32, n)[1:]), "made in the lc.heap_scope"),
    (escaping(lambda n: lc.List[lc.i32]([n])), "made in the lc.heap_scope"),
    (escaping(lambda n: (lc.List[Point]([Point(n, n)])[0],)), "made in the lc.heap_scope"),
    (escaping(lambda n: {0: "a" * n}), "made in the lc.heap_scope"),
    (escaping(lambda n: [Table().keys()]), "made in the lc.heap_scope"),
    (returned_from_a_scope, "made in the lc.heap_scope"),
    (kept_for_the_next_pass, "made in the lc.heap_scope"),
    (stored_to_a_slice, "cannot assign to a slice"),
    (lambda n, shared: lc.malloc(lc.i32, n / 2), "which are integers"),
    (lambda n, shared: ON_THE_HOST.append(n), "made on the host"),
    (lambda n, shared: lc.List[lc.i32]().append("a" * n), "expected a number"),
    (lambda n, shared: lc.List[str]().append(n), "expected str"),
    (lambda n, shared: sorted(lc.List[lc.i32]()), r"Write lc.List\[T\]"),
    (lambda n, shared: Table()[n / 2], "a key must be an integer"),
    (lambda n, shared: Table().keys() == Table().keys(), "cannot compare"),
    (lambda n, shared: shared["a" * n], "expected a number"),
    (lambda n, shared: sum(key for key in shared), "to_dict"),
    (deleted, "cannot be deleted"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED, ids=range(len(REFUSED)))
def test_what_is_refused(function, message):
    @lc.kernel
    def kernel(shared):
        function(int(lc.dispatch_id().x), shared)

    with pytest.raises(lc.CompileError) as raised:
        kernel(lc.SharedDict(lc.Device("cpu"), lc.i32, lc.i32, 4))
    assert re.search(message, advice(raised.value)) and "test_heap.py" in str(raised.value)
