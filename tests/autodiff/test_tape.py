"""Gradients across kernels."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

import luisa_lang as lc
from bench import gradients
from examples import fit_scene, springs
from luisa_lang import fields as F
from luisa_lang.autodiff import check
from luisa_lang.autodiff.recording import Recording
from luisa_lang.runtime import observers
from tests.support.taped_programs import simulate, square, squared, step

both_ways = pytest.mark.parametrize("checkpoints", [False, True])


def noise(device, *shape, seed=0):
    return device.from_numpy(np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape))


def test_buffers_that_are_overwritten_in_place(device):
    check(
        lambda *arrays: simulate(device, *arrays),
        noise(device, 5),
        noise(device, 5, seed=1),
        noise(device, 1),
    )


@both_ways
def test_the_buffers_stay_as_the_run_left_them_and_may_change_afterwards(compiled_device, checkpoints):
    device, found = compiled_device, []
    for has_checkpoints in False, checkpoints:
        x, v, stiffness = noise(device, 300), noise(device, 300, seed=1), noise(device, 1)
        with lc.Tape(has_checkpoints) as tape:
            loss = simulate(device, x, v, stiffness, 57)
        for change in (lambda: None, lambda: simulate(device, x, v, stiffness, 2), lambda: stiffness.fill(7)):
            change()
            left = [buffer.numpy() for buffer in (x, v, stiffness, loss)]
            found.append(np.concatenate([g.numpy() for g in tape.gradient(loss, [v, stiffness])]))
            assert all((buffer.numpy() == was).all() for buffer, was in zip((x, v, stiffness, loss), left))
    np.testing.assert_allclose(found, [found[0]] * 6, rtol=1e-10)


def gather_and_scatter(x, y, out):
    i = lc.dispatch_id().x
    lc.atomic_add(out, (i * 7 % 5, 1), x[i * i % 6, 0] * y[-1 - i, 2] * x[0, 1])


def stencil(x, y, out):
    i = lc.dispatch_id().x
    if 0 < i < 5:
        out[i, 0] = x[i - 1, 0] * x[i + 1, 0] + x[1:][i, 0] * x[i, 0]


def row_recurrence(x, y, out):
    i = lc.dispatch_id().x
    for k in range(1, i + 1):
        x[i, k] = lc.sin(x[i, k - 1] * x[i, k]) + y[k, i]
    out[i, 0] = x[i, i] * x[i, 0]


def accumulate_in_place(x, y, out):
    i = lc.dispatch_id().x
    for k in range(6):
        out[i, 0] += x[i, k] * out[i, 0] * 0.1
        out[i, 1] = out[i, 0] * y[i, k]


def same_value_from_every_thread(x, y, out):
    out[0, 0] = x[1, 1] * y[2, 2]


def overwrite_twice(x, y, out):
    i = lc.dispatch_id().x
    out[i, 0] = x[i, 0]
    out[i, i % 2] = y[i, 0] ** 2


def add_and_read_back(x, y, out):
    i = lc.dispatch_id().x
    lc.atomic_add(y, (i, 0), x[i, 0] ** 2)
    out[i, 0] = y[i, 0] * y[i, 1]


def with_an_inner_gradient(x, y, out):
    i = lc.dispatch_id().x
    out[i, 0] = lc.grad(lambda v: lc.length(v * y[i, 0]) * x[i, 2])(lc.double2(x[i, 0], x[i, 1])).y


PATTERNS = [gather_and_scatter, stencil, row_recurrence, accumulate_in_place, same_value_from_every_thread]
PATTERNS += [overwrite_twice, add_and_read_back, with_an_inner_gradient]


@pytest.mark.parametrize("function", PATTERNS)
def test_access_patterns(compiled_device, function):
    def run(x, y, out):
        compiled_device.run(kernel(x, y, out).dispatch(6))
        return out

    kernel, arrays = lc.kernel(function), [noise(compiled_device, 6, 6, seed=n) for n in range(3)]
    check(run, *arrays)
    check(lambda x, y: run(x, y, noise(compiled_device, 6, 6)), *arrays[:2])


def test_views_and_one_array_as_two_arguments(compiled_device):
    def run(table):
        compiled_device.run(square(table[0], table[1]).dispatch(4), square(table[1], table[1]).dispatch(4))
        compiled_device.run(step(table[::-1, 2], table[:, 3], table[2, :1]).dispatch(4))
        return table[1:]

    check(run, noise(compiled_device, 4, 4))


@both_ways
def test_a_write_by_the_host_is_a_constant(device, checkpoints):
    x, y = device.from_numpy([2.0, 3, 4, 5]), device.create_buffer(lc.f64, 4)
    with lc.Tape(checkpoints) as tape:
        for _ in range(3):
            device.run(square(x, y).dispatch(4))
        y[0], y[2::5] = 10, 20
        device.run(square(y, y).dispatch(4))
        x.fill(1)
    assert tape.gradient(y, x, seed=1).numpy().tolist() == [0, 108, 0, 500] and y[2] == 400


@lc.struct
class Mass:
    position: lc.double2
    count: lc.i32


def test_structs_seeds_and_trees_of_sources(compiled_device):
    device = compiled_device
    masses, out, unused = device.create_buffer(Mass, 2), device.create_buffer(lc.double2, 2), noise(device, 3)
    masses[0], masses[1] = Mass((1, 2), 3), Mass((4, 5), 6)

    @lc.kernel
    def scale():
        i = lc.dispatch_id().x
        out[i] = masses[i].position.yx * masses[i].count
        masses[i].count = 0

    with lc.Tape() as tape:
        device.run(scale().dispatch(2))
    found = tape.gradient(
        out, {"masses": masses, "others": (unused,)}, seed=[[1, 10], [100, 0]], allow_unused=True
    )
    assert (
        list(found["masses"]) == [Mass((30, 3), 0), Mass((0, 600), 0)]
        and not found["others"][0].numpy().any()
    )
    seed = device.from_numpy(np.ones((2, 2)))
    assert (
        tape.gradient([out, out], masses, [seed, (2, 0)])[0] == Mass((3, 9), 0) and (seed.numpy() == 1).all()
    )


@both_ways
def test_dense_fields(device, checkpoints):
    root, (x, v), loss = F.Root(), (F.field(lc.double2) for _ in range(2)), F.field(lc.f64)
    root.dense("ij", 2).dense("ij", (1, 2)).place(x, v.component(0))
    root.dense("ji", (4, 2)).place(v.component(1))
    root.place(loss).allocate(device)
    start = np.random.default_rng(0).random((2, 2, 4, 2))
    x.copy_from(start[0]), v.copy_from(start[1])

    @lc.kernel
    def drift():
        cell = lc.dispatch_id().xy
        x[cell] *= v[cell]

    @lc.kernel
    def total():
        lc.atomic_add(loss, (), sum(x[lc.dispatch_id().xy]))

    with lc.Tape(checkpoints) as tape:
        device.run([drift().dispatch(x.active())] * 5 + [total().dispatch(x.shape)])
    by_x, by_v = tape.gradient(loss, [x, v])
    np.testing.assert_allclose([by_x.numpy(), by_v.numpy()], [start[1] ** 5, 5 * start[0] * start[1] ** 4])


def test_memory_with_checkpoints_grows_as_the_root_of_the_steps(compiled_device):
    def nbytes(steps):
        x, v, stiffness = (noise(compiled_device, n) for n in (512, 512, 1))
        with lc.Tape(checkpoints=True) as tape:
            loss = simulate(compiled_device, x, v, stiffness, steps)
        tape.gradient(loss, v)
        return tape.nbytes

    assert nbytes(1600) < 4.5 * nbytes(100) < 4.5 * 100 * 2 * 4096


@both_ways
def test_an_array_with_a_row_for_each_step_is_not_copied_whole(compiled_device, checkpoints):
    @lc.kernel
    def advance(history, t):
        i = lc.dispatch_id().x
        history[t + 1, i] = history[t, i] * history[0, i]

    history = compiled_device.from_numpy(np.ones((400, 64)))
    with lc.Tape(checkpoints) as tape:
        for t in range(399):
            compiled_device.run(advance(history, t).dispatch(64))
    assert (tape.gradient(history[-1], history, seed=1).numpy()[:2, 0] == (400, 0)).all()
    assert tape.nbytes < 5 * history.nbytes


def test_kernels_do_not_print_again(compiled_device, capsys):
    @lc.kernel
    def talk(x):
        lc.print("step")
        x[0] *= x[0]

    x = compiled_device.from_numpy([1.0])
    with lc.Tape(checkpoints=True) as tape:
        compiled_device.run([talk(x).dispatch(1)] * 6)
    assert tape.gradient(x, x)[0] == 64 and capsys.readouterr().out == "step\n" * 6


@pytest.mark.parametrize("when", ["never", "during", "after"])
def test_numpy_arrays_work_unless_numpy_changes_them(when):
    device, x, y = lc.Device("cpu"), np.array([2.0, 3.0]), np.zeros(2)
    with lc.Tape() as tape:
        device.run(square(x, y).dispatch(2))
        if when == "during":
            y += 1
        device.run(square(y, y).dispatch(2))
    x += when == "after"
    if when == "never":
        assert tape.gradient(y, x, seed=1).numpy().tolist() == [32, 108] and y.tolist() == [16, 81]
    else:
        with pytest.raises(RuntimeError, match="changed by another library"):
            tape.gradient(y, x, seed=1)


def test_a_broadcast_array_collects_from_every_thread():
    x, y = np.broadcast_to(np.array(3.0), 5000), np.zeros(5000)
    with lc.Tape() as tape:
        lc.Device("cpu").run(square(x, y).dispatch(5000))
    assert tape.gradient(y, x, seed=1)[0] == 30_000


REFUSED = {
    "atomic result": ("lc.atomic_add(y, 1, lc.atomic_add(y, 0, x[i]))  #", "passes between threads"),
    "shared product": ("y[count[0]] *= x[i]  #", "other than by adding"),
    "atomic max": ("lc.atomic_max(y, 0, x[i])  #\n lc.atomic_add(y, 1, x[i])", "atomic_max"),
    "lock": (
        "is_done = False\n while not is_done:\n  if lc.atomic_exchange(count, 0, 1, order='acquire') == 0:\n"
        "   old = y[0]  #\n   y[1] = old * x[i]\n   y[0], is_done = y[1] + 1, True\n"
        "   lc.atomic_store(count, 0, 0, order='release')",
        "passes between threads",
    ),
    "bits": ("y[i] = lc.bitcast(lc.f64, lc.bitcast(lc.i64, x[i]) + 1)  #", "taken as bits"),
    "f16": ("half[i] = x[i]  #\n y[i] = half[i - 32]", "f16"),
    "quantized": ("fixed[i] = x[i]  #\n y[i] = fixed[i]", "quantized"),
}


@pytest.mark.parametrize(("body", "cause"), REFUSED.values(), ids=REFUSED)
def test_refused_at_its_line_only_if_the_gradient_passes_there(body, cause):
    device, root = lc.Device("cpu"), F.Root()
    names = {"fixed": F.field(F.quant.fixed(16, 4)), "lc": lc}
    root.dense("i", 32).place(names["fixed"])
    root.allocate(device)
    names |= {"count": device.create_buffer(lc.i32, 1), "half": device.create_buffer(lc.f16, 32)}
    exec(source := f"@lc.kernel\ndef kernel(x, y):\n i = lc.dispatch_id().x\n {body}\n", names)
    x, y, z = (noise(device, 32) for _ in range(3))
    with lc.Tape() as tape:
        device.run(names["kernel"](x, y).dispatch(32), square(x, z).dispatch(32))
    assert (tape.gradient(z, x, seed=1).numpy() == 2 * x.numpy()).all()
    with pytest.raises(lc.CompileError, match=cause) as caught:
        tape.gradient(y, x, seed=1)
    assert source.splitlines()[caught.value.lineno - 1].endswith("#")


def test_misuse_is_named(device):
    x, y = noise(device, 3), noise(device, 3)
    with lc.Tape() as tape:
        device.run(square(x, y).dispatch(3))
        with pytest.raises(RuntimeError, match="end its `with` block"):
            tape.gradient(y, x, seed=1)
    for arguments, error, cause in [
        ((y, x), ValueError, "seed="),
        ((y, x, [1, 2]), ValueError, "shape"),
        ((y, 2.0, 1), TypeError, "must be a buffer"),
        ((y, device.create_buffer(lc.i32, 1), 1), TypeError, "must hold floats"),
    ]:
        with pytest.raises(error, match=cause):
            tape.gradient(*arguments)
    with pytest.raises(RuntimeError, match="only once"), tape:
        pass
    with lc.Tape() as tape, pytest.raises(IndexError):
        device.run(square(x, y).dispatch(4))
    with pytest.raises(RuntimeError, match="faulted"):
        tape.gradient(y, x, seed=1)


def in_a_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def test_another_thread_may_read_the_arrays_but_not_write_them(compiled_device):
    x, y, z = (noise(compiled_device, 3) for _ in range(3))
    with lc.Tape() as harmless:
        compiled_device.run(square(x, y).dispatch(3))
        in_a_thread(compiled_device.run, square(x, z).dispatch(3))
        compiled_device.run(square(y, y).dispatch(3))
    assert harmless.gradient(y, x, seed=1).numpy() == pytest.approx(4 * x.numpy() ** 3)
    with pytest.raises(ValueError, match="has used the loss"):
        harmless.gradient(z, x, seed=1)
    with lc.Tape() as spoiled:
        compiled_device.run(square(x, y).dispatch(3))
        in_a_thread(compiled_device.run, square(z, y).dispatch(3))
    with pytest.raises(RuntimeError, match="another Python thread"):
        spoiled.gradient(y, x, seed=1)


@lc.kernel
def dot(x, y, loss):
    i = lc.dispatch_id().x
    lc.atomic_add(loss, 0, x[i] * y[i])


IN_ANOTHER_THREAD = {
    "launch": squared,
    "through a dropped buffer": lambda device, x: lc.patterns.evaluate(squared(device, x), device),
    "host": lambda device, x: device.from_numpy(x.numpy() ** 2),
    "launch, then host": lambda device, x: device.from_numpy(squared(device, x).numpy()),
}


@pytest.mark.parametrize("work", IN_ANOTHER_THREAD.values(), ids=IN_ANOTHER_THREAD)
def test_what_another_thread_computes_from_a_source_must_be_a_declared_constant(compiled_device, work):
    def gradient(context, is_from_the_source=True):
        def compute():
            with context(tape):
                return work(compiled_device, x if is_from_the_source else other)

        x, other, loss = (compiled_device.from_numpy(items) for items in ([1.0, 2, 3], [1.0, 2, 3], [0.0]))
        with lc.Tape() as tape:
            compiled_device.run(dot(x, in_a_thread(compute), loss).dispatch(3))
        return tape.gradient(loss, x).numpy().tolist()

    assert gradient(lc.Tape.detached) == gradient(nullcontext, is_from_the_source=False) == [1, 4, 9]
    at_its_line = r"(test_tape|taped_programs)\.py:\d+"  # `squared` launches from the second
    with pytest.raises(RuntimeError, match=f"{at_its_line} (another Python thread|the host read)"):
        gradient(nullcontext)


def test_threads_with_tapes_of_their_own_share_a_source(compiled_device):
    def train(meanwhile):
        loss = compiled_device.create_buffer(lc.f64, 1)
        with lc.Tape() as tape:
            y = squared(compiled_device, x)
            others = meanwhile()
            compiled_device.run(dot(x, y, loss).dispatch(3))
        return [*others, loss[0], *tape.gradient(loss, x).numpy()]

    x = compiled_device.from_numpy([1.0, 2, 3])
    assert train(lambda: in_a_thread(train, list)) == [36, 3, 12, 27] * 2


def test_a_dropped_tape_is_gone_at_once(compiled_device):
    gc.collect()
    gc.disable()
    try:
        before, x = len(observers.registered), noise(compiled_device, 3)
        with lc.Tape() as tape:
            compiled_device.run(square(x, x).dispatch(3))
        tape.gradient(x, x, seed=1)
        del tape
        assert len(observers.registered) == before
    finally:
        gc.enable()


@pytest.mark.parametrize("lanes", [1, 2, 16, 64])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 7])
def test_all_lanes_add_to_one_place(compiled_device, settings, lanes, count):
    settings(simd_width=lanes)
    vector = lc.Vector[lc.f32, count]

    @lc.kernel
    def add(totals):
        i = lc.dispatch_id().x
        for row in range(len(totals)):
            if row or i % 3:
                lc.atomic_add(totals, row, vector(range(1, count + 1)) * (i % 5))

    for threads in (70, 20_000):
        totals, shares = compiled_device.create_buffer(vector, 3), np.arange(threads) % 5
        compiled_device.run(add(totals).dispatch(threads))
        sums = [shares[np.arange(threads) % 3 > 0].sum(), shares.sum(), shares.sum()]
        assert (totals.numpy() == np.outer(sums, range(1, count + 1))).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["black_scholes", "nbody"])
def test_the_benchmarks_gradients(compiled_device, name):
    workload, size = getattr(gradients, name), 300
    both, _ = {"black_scholes": gradients.option_prices, "nbody": gradients.accelerations}[name](
        compiled_device, size
    )
    both.repeat(1)
    inputs, random = [x.astype("f8") for x in workload.inputs(size)], np.random.default_rng(3)
    weights = random.random((size, 3)) if name == "nbody" else (1, 0.5)
    directions = [x * random.random(x.shape) for x in inputs]
    high, low = (
        workload.reference(np.arange(size), *(x + h * u for x, u in zip(inputs, directions)))
        for h in (1e-6, -1e-6)
    )
    found = both.result() @ np.concatenate([u.ravel() for u in directions])
    assert found == pytest.approx(((high - low) * weights).sum() / 2e-6, rel=1e-3)


@pytest.mark.slow
def test_the_examples_reach_their_targets(compiled_device, tmp_path, monkeypatch):
    monkeypatch.undo()  # or each of these many launches would be compiled to PTX
    sheet = springs.Sheet(compiled_device, 6)
    misses, (errors, images) = springs.steer(sheet, 1000, 25), fit_scene.fit(compiled_device, 32, 60)
    assert misses[-1] < misses[0] / 20 and errors[-1] < errors[0] / 100
    pytest.importorskip("matplotlib")
    springs.plot(sheet, 1000, misses, tmp_path / "springs.png")
    fit_scene.plot(errors, images, tmp_path / "scene.png")
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in tmp_path.iterdir())


THROUGH_THE_HOST = {
    "element": lambda y: y[0],
    "copy": lambda y: y.numpy(),
    "shared": np.asarray,
    "dlpack": lambda y: np.from_dlpack(y, device="cpu"),
    "sum": lc.algorithms.sum,
}


@pytest.mark.parametrize("read", THROUGH_THE_HOST.values(), ids=THROUGH_THE_HOST)
def test_the_host_reads_what_a_source_leads_to_only_as_a_declared_constant(compiled_device, read):
    def gradient(context):
        x, y, other = (compiled_device.from_numpy([2.0, 3]) for _ in range(3))
        with lc.Tape() as tape:
            compiled_device.run(square(x, y).dispatch(2))
            other.numpy()
            with context(tape):
                read(y)
            compiled_device.run(square(y, y).dispatch(2))
            y.numpy()  # nothing follows
        return tape.gradient(y, x, seed=1).numpy().tolist()

    assert gradient(lc.Tape.detached) == [32, 108]
    with pytest.raises(RuntimeError, match=r"test_tape\.py:\d+ the host read"):
        gradient(nullcontext)


@pytest.mark.parametrize("make", [np.ones, lambda n: lc.Device("cpu").create_buffer(lc.f64, n)])
def test_a_source_is_not_copied_through_numpy(make):
    device, x = lc.Device("cpu"), make(2)
    y = device.create_buffer(lc.f64, 2)
    with lc.Tape() as tape:
        y.copy_from(np.asarray(x))
        device.run(square(x, device.create_buffer(lc.f64, 2)).dispatch(2), square(y, y).dispatch(2))
    with pytest.raises(RuntimeError, match=r"test_tape\.py:\d+ the host read"):
        tape.gradient(y, x, seed=1)


def test_a_field_is_copied_from_another(compiled_device):
    root, first, second = F.Root(), F.field(lc.f64), F.field(lc.f64)
    root.dense("i", 2).place(first, second)
    root.allocate(compiled_device)
    with lc.Tape() as tape:
        second.copy_from(first)
    assert tape.gradient(second, first, seed=[2, 3]).numpy().tolist() == [2, 3]


def test_a_write_through_a_shared_buffer_is_undone_or_noticed():
    device = lc.Device("cpu")
    shared_early, shared_late = (device.from_numpy([1.0, 2]) for _ in range(2))
    early = np.asarray(shared_early)
    with lc.Tape() as first:
        y = squared(device, shared_late)
    with lc.Tape() as second:
        z = squared(device, shared_early)
    assert second.gradient(z, shared_early, seed=1).numpy().tolist() == [2, 4]
    early[:] = np.asarray(shared_late)[:] = 10
    assert first.gradient(y, shared_late, seed=1).numpy().tolist() == [2, 4] and shared_late[0] == 10
    device.run(square(shared_early, shared_early).dispatch(2))
    with pytest.raises(RuntimeError, match="another library"):
        second.gradient(z, shared_early, seed=1)


def test_a_jit_function_returns_a_number_that_the_tape_knows():
    total, x = lc.jit(lambda x: x.sum()), np.ones(2)
    with lc.Tape() as tape:
        loss = total(x)
    assert float(loss) == 2 and tape.gradient(loss, x).numpy().tolist() == [1, 1]
    assert total(np.ones(2)) == 2


def test_each_loss_and_source_must_have_been_used(compiled_device):
    x, y, other = (noise(compiled_device, 2) for _ in range(3))
    with lc.Tape() as tape:
        compiled_device.run(square(x, y).dispatch(2))
    for loss, sources, cause in [
        (other, x, "the loss"),
        ([y, other], x, "loss 1"),
        (y, other, "the source.*allow_unused=True"),
        (y, {"x": x, "other": other}, r"source 1, of shape \(2,\)"),
    ]:
        with pytest.raises(ValueError, match=cause):
            tape.gradient(loss, sources, seed=1)
    by_x, by_other = tape.gradient([y, y], [x, other], seed=1, allow_unused=True)
    assert by_x.numpy() == pytest.approx(4 * x.numpy()) and not by_other.numpy().any()


square_each = lc.vectorize(lambda x: x * x)


def gradient_of_a_cube(squares, context=nullcontext):
    x, loss = np.array([1.0, 2, 3]), np.zeros(1)
    with lc.Tape() as tape:
        with context(tape):
            y = squares(x)
        lc.Device("cpu").run(dot(x, y, loss).dispatch(3))
    assert loss[0] == 36
    return tape.gradient(loss, x).numpy().tolist()


def assigned(y):
    z = np.empty(3)
    z[:] = y
    return z


def copied_into_a_buffer(y):
    buffer = lc.Device("cpu").create_buffer(lc.f64, 3)
    buffer.copy_from(y)
    return buffer


READS = {
    "method": lambda y: y.copy(),
    "operator": lambda y: y + 0,
    "reflected operator": lambda y: np.ones(3) * y,
    "ufunc": np.abs,
    "function": lambda y: np.concatenate([y[:1], y[1:]]),
    "np.array": np.array,
    "np.asarray": lambda y: np.asarray(y).copy(),
    "assignment": assigned,
    "another array's method": lambda y: np.eye(3).dot(y),
    "elements": lambda y: np.array([y[0], y[1], y[2]]),
    "iteration": lambda y: np.array([*y]),
    "fancy index": lambda y: y[[0, 1, 2]],
    "copy module": copy.copy,
    "pickle": lambda y: pickle.loads(pickle.dumps(y)),
    "dlpack": lambda y: np.from_dlpack(y).copy(),
    "a view that is dropped": lambda y: lc.view(y).numpy(),
    "from_numpy": lc.Device("cpu").from_numpy,
    "lc.grad": lambda y: np.array([lc.grad(lambda t: t * y[k])(1.0) for k in range(3)]),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_result_notices_when_the_host_reads_it(read):
    assert gradient_of_a_cube(lambda x: read(square_each(x)), lc.Tape.detached) == [1, 4, 9]
    with pytest.raises(RuntimeError, match="the host read"):
        gradient_of_a_cube(lambda x: read(square_each(x)))


def test_a_result_that_is_copied_into_a_buffer():
    assert gradient_of_a_cube(lambda x: copied_into_a_buffer(square_each(x))) == [3, 12, 27]
    assert gradient_of_a_cube(lambda x: copied_into_a_buffer(square_each(x)), lc.Tape.detached) == [1, 4, 9]


def as_a_pattern(x):
    return lc.patterns.evaluate(lc.patterns.map(lambda v: v * v, x), lc.Device("cpu"), np.zeros(3))


CUT = {
    "out": lambda x: square_each(x, out=np.zeros(3)).copy(),
    "pattern": lambda x: as_a_pattern(x).copy(),
    "number": lambda x: np.array([square_each(x[k, ...]) for k in range(3)]),
    "source to a buffer": lambda x: square_each(lc.Device("cpu").from_numpy(x)),
    "view of a source": lambda x: lc.view(x[:]).numpy() ** 2,
    "another thread": lambda x: in_a_thread(square_each, x).copy(),
}


@pytest.mark.parametrize("squares", CUT.values(), ids=CUT)
def test_no_function_of_ours_cuts_a_gradient_silently(squares):
    with pytest.raises(RuntimeError, match="the host read"):
        gradient_of_a_cube(squares)


def test_a_gradient_passes_through_views_of_a_result():
    def viewed(x):
        y = square_each(x[::-1])
        assert np.zeros_like(y).shape == y.shape == (len(y),) and str(y) == "[9. 4. 1.]"
        return y.reshape(1, 3).T[::-1, 0]

    def through_complex_numbers(x):
        return lc.vectorize(lambda z: z.imag)(lc.vectorize(lambda v: v * v * 1j)(x))

    for squares in square_each, as_a_pattern, viewed, through_complex_numbers:
        assert gradient_of_a_cube(squares) == [3, 12, 27]


def test_a_result_serves_as_an_array_after_its_tape():
    with lc.Tape():
        y = square_each(np.array([1.0, 2]))
    assert y.sum() == lc.jit(lambda a: a.sum())(y) == 5 and np.array_equal(y, [1, 4]) and 4 in y
    assert type(square_each(y)) is np.ndarray


def test_a_tape_keeps_the_array_that_it_has_summed():
    x = np.array([1.0, 2])
    with lc.Tape() as tape:
        alive = weakref.ref(constant := np.ones(5))
        assert lc.algorithms.sum(constant, lc.Device("cpu")) == 5
        del constant
        y = square_each(x)
    assert alive() is not None and tape.gradient(y, x, seed=1).numpy().tolist() == [2, 4]


def test_a_launch_disturbs_only_the_tapes_that_need_its_array(compiled_device, monkeypatch):
    releases, release, tapes = [], Recording.release, []
    monkeypatch.setattr(Recording, "release", lambda *args: (releases.append(None), release(*args)))
    x, before = compiled_device.from_numpy([1.0]), len(observers.registered)
    for n in range(40):
        x[0] = n
        with lc.Tape() as tape:
            tapes.append((tape, squared(compiled_device, x)))
    assert len(releases) == 39 and len(observers.registered) <= before + 1
    assert [tape.gradient(y, x)[0] for tape, y in tapes] == [2 * n for n in range(40)]


def test_floats_that_are_viewed_as_integers_are_refused():
    def as_bits(x):
        y, z = np.zeros(3), np.zeros(3)
        square_each(x, out=y)
        lc.vectorize(lambda n: n)(y.view(np.int64), out=z.view(np.int64))
        return z

    def beside_integers(x):
        records = np.ones(3, [("value", "f8"), ("count", "i8")])
        return lc.vectorize(lambda v, n: v * n)(square_each(x, out=records["value"]), records["count"])

    with pytest.raises(lc.CompileError, match="viewed as integers"):
        gradient_of_a_cube(as_bits)
    assert gradient_of_a_cube(beside_integers) == [3, 12, 27]


def test_a_gradient_inside_a_recorded_kernel_may_read_a_source(device):
    @lc.kernel
    def slope(x, y):
        y[0] = lc.grad(lambda t: t * x[0] ** 2)(lc.f64(1))

    x, y = device.from_numpy([3.0]), device.create_buffer(lc.f64, 1)
    with lc.Tape() as tape:
        device.run(slope(x, y).dispatch(1), square(y, y).dispatch(1))
    assert tape.gradient(y, x)[0] == 108


def with_scratch(x):
    terms = np.zeros(1000)
    for k in range(int(x) + 4):
        terms[k] = x * k
    return (terms**2).sum()


def stepping_in_place(x):
    y = np.full(6, x)
    for _ in range(int(x) + 1):
        y[:] = y + 0.1 * y * y
    return y.sum()


def stepping(x):
    y = np.full(6, x)
    for _ in range(int(x) + 1):
        y = y + 0.1 * y * y
    return y.sum()


def stepping_from_two_back(x):
    old, y, counts = np.zeros(2), np.array([x, 2 * x]), np.ones(2, np.int32)
    for k in range(3 * int(x) + 1):
        old, y = y, (y[::-1] * 0.5 + np.sin(old) * counts if k % 2 else y)
        counts = counts + 1
    return y[0] * old[1]


@pytest.mark.parametrize("function", [with_scratch, stepping_in_place, stepping, stepping_from_two_back])
def test_arrays_that_a_vectorized_function_makes(function):
    x = np.array([1.5, 2.5])
    with lc.Tape() as tape:
        y = lc.vectorize(function)(x)
    slopes = [(function(at + 1e-6) - function(at - 1e-6)) / 2e-6 for at in x]
    np.testing.assert_allclose(tape.gradient(y, x, seed=np.ones(2)).numpy(), slopes, 1e-6)


def test_an_array_that_grows_in_each_pass_is_refused():
    def growing(x):
        y = np.full(6, x)
        for _ in range(int(x) + 1):
            y = np.concatenate((y, y))
        return y.sum()

    with pytest.raises(lc.CompileError, match="Give it a fixed size"), lc.Tape():
        lc.vectorize(growing)(np.ones(2))
