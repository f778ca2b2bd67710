"""Turns a plain function of one number into a test that compiled code agrees with CPython."""

import numpy as np

import luisa_lang as lc

INPUTS = (-7, -1, 0, 1, 2, 3, 4, 5, 6, 8, 13, 27)
_SLOTS = 24


def _numbers(result):
    if isinstance(result, (tuple, list, lc.Vector)):
        return [number for part in result for number in _numbers(part)]
    return [result]


def compare(device, function, inputs=INPUTS):
    """`function` takes an i32, and returns numbers, perhaps in tuples, lists and vectors."""

    @lc.kernel
    def apply(results, arguments):
        i = lc.dispatch_id().x
        for slot, number in enumerate(_numbers(function(arguments[i]))):
            results[i, slot] = number

    results = device.create_buffer(lc.f64, (len(inputs), _SLOTS))
    device.run(apply(results, device.from_numpy(np.array(inputs, "i4"))).dispatch(len(inputs)))
    for argument, row in zip(inputs, results.numpy().tolist(), strict=True):
        expected = [float(number) for number in _numbers(function(lc.i32(argument)))]
        assert row == expected + [0] * (_SLOTS - len(expected)), f"for {argument}"


def agrees(function):
    def test(compiled_device):
        compare(compiled_device, function)

    return test
