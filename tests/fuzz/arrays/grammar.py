"""Templates of expressions and statements. `programs.Writer` fills each hole by its method of that name."""

ELEMENTWISE = """
{a} + {like}; {a} - {like}; {a} * {like}; {a} * {number}; {number} - {a}; -{a}; abs({a}); {a} ** 2; {a} / 4
{a} // {positive}; {a} % {positive}; {a} & {like}; {a} | {like}; {a} ^ {like}; ~{a}; {a} << 2; {a} > {like}
{a} <= {number}; {a} == {like}; {a} != {number}; np.logical_and({a}, {like}); np.maximum({a}, {like})
np.minimum({a}, {number}); np.fmax({a}, {like}); np.where({a} > {number}, {same}, {like})
np.clip({a}, -1, 2); np.sign({a}); np.floor({a} / 2); np.square({a}); np.isnan({a}); np.nan_to_num({a})
{a}.astype({dtype}); np.add({a}, {like}, dtype=float); {a}.real; {a}.imag; np.conj({a}); {a}.copy()
np.exp({a} / 64); np.sin({a}); np.sin({a} * np.float64(1)) * {like}; np.sqrt(abs({a}))
np.tanh({a}); np.hypot({a}, {like})
twice({a}, {like}); blend({a}, {like}); np.where({a} == 1, np.nan, {same})
"""
VIEWS = """
{a}[{key}]; {a}[{key}]; {a}[{key}]; {a}[{key}]; {a}.T; np.transpose({a}, {order}); np.flip({a}, {axes})
np.moveaxis({a}, {axis}, {axis}); np.swapaxes({a}, {axis}, {axis}); np.expand_dims({a}, {axis})
{a}.reshape({reshaped}); np.reshape({a}, {reshaped}); np.squeeze({a}[None], 0); np.diagonal({a}, {small})
np.rot90({a}, {small}); np.broadcast_to({a}, (2, *{same}.shape)); np.atleast_2d({a})
np.lib.stride_tricks.sliding_window_view({a}, 2, {axis})
"""
SELECTIONS = """
{a}[{mask}]; {a}[{mask}] * 2; {a}[{mask}].sum(); {a}[{mask}].mean(); {a}[{mask}] + {same}[{again}]
{a}[{fancy}]; {a}[{fancy}]; np.take({a}, {indices}, {axis}); np.nonzero({a})[-1]; np.argwhere({a})
np.flatnonzero({a}); np.take_along_axis({a}, np.argsort({same}, -1, kind="stable"), -1)
np.tril({a}, {small}); np.triu({a})
"""
REDUCTIONS = """
{a}.sum({axes}); np.sum({a}, axis={axes}, keepdims=True); {a}.max({axes})
np.min({a}, {axes}, keepdims=True); np.sign({a}).prod({axes}); {a}.mean({axes}); {a}.any({axes})
np.all({a}, {axes}); np.count_nonzero({a}, {axes}); {a}.var({axes})
np.std({a}, {axes}, ddof=1, keepdims=True); {a}.argmax({axis}); np.argmin({a}); np.ptp({a}, {axes})
np.nansum({a}, {axes}); np.nanmax({a}, {axes}); np.nanmean({a}, {axes}); np.nanstd({a}, {axes})
{a}.sum({axes}, where={mask}); {a}.max({axes}, initial=1); {a}.cumsum({axis}); np.cumsum({a}); np.trace({a})
np.cumprod(np.sign({a}), {axis}); np.{ufunc}.reduce({a}, {axis}); np.{ufunc}.accumulate({a}, {axis})
np.linalg.norm({a}); np.linalg.norm({a}, {norm}, {axis}); np.median({a}, {axis})
np.sum(np.cos({a} * np.float32(1)), {axes})
"""
PRODUCTS = """
{a} @ {b}; {a} @ {same}.T; {a}.mT @ {same}; np.dot({a}, {b}); {a} @ {same}.reshape(-1, {same}.shape[-1])[0]
{a}[..., 0] @ {same}; np.outer({a}, {few}); np.{ufunc}.outer({a}, {few}); np.vdot({a}, {same})
np.cross({a}, {like}); np.einsum({subscripts}); np.einsum({subscripts}); np.tensordot({a}, {same}.T, 1)
np.kron({a}, {few})
"""
REARRANGEMENTS = """
np.roll({a}, {small}, {axis}); np.roll({a}, k); np.roll({a}, (1, -2), ({axis}, {axis}))
np.diff({a}, {positive}, {axis}); np.pad({a}, {positive}); np.pad({a}, ({positive}, 1), {mode})
np.pad({a}, 1, constant_values=2); np.concatenate(({a}, {like}), {axis}); np.stack([{a}, {like}], {axis})
np.hstack(({a}, {b})); np.vstack(({a}, {like})); np.repeat({a}, {positive}, {axis}); np.repeat({a}, 2)
np.tile({a}, (2, {positive})); np.tile({a}, 2); {a}.flatten(); np.sort({a}, {axis}); np.unique({a})
np.gradient({a}, axis={axis}); np.split({a}, [1], {axis})[1]; np.diag({a})
np.bincount(abs({a}).astype(int).ravel()); np.bincount(({a} > 0).ravel(), {same}.real.ravel(), 3) * 1.0
np.histogram({a}, 4)[0]; np.histogram({a}, 8, (-2, 6), weights={same} * 1.0)[0]
np.digitize({a}, np.arange(3)); np.interp({a}, np.arange(-2.0, 4, 2), np.array([1, 5, 3]))
np.searchsorted(np.arange(3), {a}); np.fft.fft({a}, axis={axis}); np.convolve({a}.ravel(), np.ones(2))
"""
CONSTRUCTORS = """
np.zeros_like({a}); np.full({a}.shape, {number}); np.ones({a}.shape, {dtype}, "F")
np.arange({a}.size).reshape({same}.shape); np.linspace(0, {a}.size, {same}.size, endpoint=False)
np.indices({a}.shape)[-1]; np.eye(len({a}), k=1); np.array({a}); np.mgrid[: len({a}), 1:3]
np.meshgrid({a}, {few})[1]; np.ogrid[:k, : len({a})][1]; np.array([{a}, {like}])
"""
UPDATES = """
{target}[{key}] = {number}; {target}[{key}] = {fitting}; {target}[{key}] = {fitting}
{target}[{key}] += {fitting}; {target}[...] = {like}; {target} += {like}; {target} *= {number}
{target} -= {same}[{key}]; {target}[1:] = {same}[:-1] + 1; {target}[{mask}] = {number}
{target}[{mask}] += 1; {target}[{mask}] = {same}[{again}] * {same}[{again}]
{target}[{mask}] = {like}[{again}]; {target}[{fancy}] = {number}; {target}[{fancy}] = {fitting}
{target}[{fancy}] -= 1; np.add({target}, {like}, out={same})
np.multiply({target}, 2, out={same}, where={mask}); np.add.at({target}, {indices}, 1)
np.maximum.at({target}, {indices}, 1); np.copyto({target}, {like}, where={mask}); {target}.fill(1)
bump({target}); np.fill_diagonal({target}, 2); np.clip({target}, 0, 2, out={same}); {target}[...] = {same}.T
{target}[::-1] -= {same}
"""

HELPERS = """
def twice(x, y):
    t = x * 2
    return t + t * y


def blend(x, y):
    high, low = np.maximum(x, y), np.minimum(x, y)
    return np.where(high > 1, low, high)


def bump(x):
    for _ in range(2):
        x[...] = x * 2
"""


def _templates(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(";")]


KINDS = [ELEMENTWISE] * 4 + [VIEWS, REDUCTIONS] * 2 + [SELECTIONS, PRODUCTS, REARRANGEMENTS, CONSTRUCTORS]
EXPRESSIONS, STATEMENTS = [*map(_templates, KINDS)], _templates(UPDATES)
