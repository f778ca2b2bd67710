"""Prices of European calls and puts: straight-line code full of math functions."""

import math

import numpy as np
from numba import float32, prange

import luisa_lang as lc
from bench.cuda_c import constants, cuda_c_run, threads_for, to_cupy
from bench.peers import cuda, cuda_helper, cuda_kernel, cuda_run, numba_helper, numba_kernel
from bench.run import Array, Run, Tolerance, luisa_run, rebuilt, uniform

SIZES = {"tiny": 1001, "cpu": 2**22, "cuda": 2**26}
TOLERANCE = Tolerance(5e-4)  # of prices up to 100, from fast `exp`, `log` and `erf`

RATE, VOLATILITY = 0.02, 0.3
DRIFT = RATE + VOLATILITY**2 / 2
SQRT_HALF = math.sqrt(0.5)


def inputs(size):
    """Spot prices, strikes and years."""
    return uniform(1, 5, 30, size), uniform(2, 1, 100, size), uniform(3, 0.25, 10, size)


def reference(at, *columns):
    spot, strike, years = (column[at].astype(np.float64) for column in columns)
    below = np.vectorize(lambda x: math.erfc(-x * SQRT_HALF) / 2)
    spread, present = VOLATILITY * np.sqrt(years), strike * np.exp(-RATE * years)
    d1 = (np.log(spot / strike) + DRIFT * years) / spread
    d2 = d1 - spread
    return np.column_stack([spot * below(d1) - present * below(d2), present * below(-d2) - spot * below(-d1)])


@lc.func
def normal_cdf(x):
    return 0.5 + 0.5 * math.erf(x * SQRT_HALF)


@lc.kernel(fast_math=True)
def black_scholes(spot, strike, years, calls, puts):
    i = lc.dispatch_id().x
    spread, present = VOLATILITY * lc.sqrt(years[i]), strike[i] * lc.exp(-RATE * years[i])
    d1 = (lc.log(spot[i] / strike[i]) + DRIFT * years[i]) / spread
    call = spot[i] * normal_cdf(d1) - present * normal_cdf(d1 - spread)
    calls[i], puts[i] = call, call - spot[i] + present


def with_luisa(device, *columns, checked=True):
    size, columns = len(columns[0]), [device.from_numpy(column) for column in columns]
    prices = [device.create_buffer(lc.f32, size) for _ in range(2)]
    return luisa_run(
        device,
        rebuilt(black_scholes, checked),
        (size,),
        (*columns, *prices),
        lambda: np.column_stack([price.numpy() for price in prices]),
    )


def scalar_prices(spot, strike, years):
    spread, present = float32(VOLATILITY) * math.sqrt(years), strike * math.exp(float32(-RATE) * years)
    d1 = (math.log(spot / strike) + float32(DRIFT) * years) / spread
    below_d1 = float32(0.5) + float32(0.5) * math.erf(d1 * float32(SQRT_HALF))
    below_d2 = float32(0.5) + float32(0.5) * math.erf((d1 - spread) * float32(SQRT_HALF))
    call = spot * below_d1 - present * below_d2
    return call, call - spot + present


numba_prices, cuda_prices = numba_helper(scalar_prices), cuda_helper(scalar_prices)


@numba_kernel
def numba_black_scholes(spot, strike, years, calls, puts):
    for i in prange(len(spot)):
        calls[i], puts[i] = numba_prices(spot[i], strike[i], years[i])


def with_numba(*columns):
    prices = [np.zeros_like(columns[0]) for _ in range(2)]
    return Run(lambda: numba_black_scholes(*columns, *prices), lambda: np.column_stack(prices))


@cuda_kernel
def cuda_black_scholes(spot, strike, years, calls, puts):
    i = cuda.grid(1)
    if i < len(spot):
        calls[i], puts[i] = cuda_prices(spot[i], strike[i], years[i])


def with_cuda_jit(*columns):
    prices = [cuda.to_device(np.zeros_like(columns[0])) for _ in range(2)]
    return cuda_run(
        cuda_black_scholes,
        columns[0].shape,
        (*map(cuda.to_device, columns), *prices),
        lambda: np.column_stack([price.copy_to_host() for price in prices]),
    )


CONSTANTS = constants(RATE=RATE, VOLATILITY=VOLATILITY, DRIFT=DRIFT, SQRT_HALF=SQRT_HALF)
CUDA_C = """
__device__ float normal_cdf(float x) { return 0.5f + 0.5f * erff(x * SQRT_HALF); }

__device__ void price(float spot, float strike, float years, float& call, float& put) {
    float spread = VOLATILITY * sqrtf(years), present = strike * expf(-RATE * years);
    float d1 = (logf(spot / strike) + DRIFT * years) / spread;
    call = spot * normal_cdf(d1) - present * normal_cdf(d1 - spread);
    put = call - spot + present;
}

// Four options for each thread, in 16-byte accesses.
extern "C" __global__ void black_scholes(
    const float* __restrict__ spot, const float* __restrict__ strike, const float* __restrict__ years,
    float* __restrict__ calls, float* __restrict__ puts, int n
) {
    int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    if (i + 4 <= n) {
        float4 s = *(const float4*)(spot + i), k = *(const float4*)(strike + i);
        float4 t = *(const float4*)(years + i), call, put;
        price(s.x, k.x, t.x, call.x, put.x);
        price(s.y, k.y, t.y, call.y, put.y);
        price(s.z, k.z, t.z, call.z, put.z);
        price(s.w, k.w, t.w, call.w, put.w);
        *(float4*)(calls + i) = call;
        *(float4*)(puts + i) = put;
    } else {
        for (; i < n; ++i) price(spot[i], strike[i], years[i], calls[i], puts[i]);
    }
}
"""


def with_cuda_c(*columns: Array) -> Run:
    size, prices = len(columns[0]), [to_cupy(np.zeros_like(columns[0])) for _ in range(2)]
    return cuda_c_run(
        CONSTANTS + CUDA_C,
        "black_scholes",
        (threads_for(size, 4),),
        (*map(to_cupy, columns), *prices, size),
        lambda: np.column_stack([price.get() for price in prices]),
    )
