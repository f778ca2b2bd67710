"""Filters, fractals and cellular automata."""

import math

import numpy as np
from numba import prange


def mandelbrot(jit):
    @jit
    def escape_time(c, max_iter):
        z = 0j
        for n in range(max_iter):
            z = z * z + c
            if z.real * z.real + z.imag * z.imag > 4.0:
                return n
        return max_iter

    @jit(parallel=True)
    def render(x_min, x_max, y_min, y_max, width, height, max_iter):
        image = np.zeros((height, width), dtype=np.int32)
        dx = (x_max - x_min) / width
        dy = (y_max - y_min) / height
        for row in prange(height):
            for col in range(width):
                image[row, col] = escape_time(complex(x_min + col * dx, y_min + row * dy), max_iter)
        return image

    return render


def mandelbrot_inputs(rng, size):
    return -2.0, 1.0, -1.0, 1.0, size * 3 // 2, size, 200


def convolution(jit):
    @jit(parallel=True, fastmath=True)
    def convolve(image, weights, out):
        height, width = image.shape
        kh, kw = weights.shape
        for y in prange(height):
            for x in range(width):
                total = 0.0
                for i in range(kh):
                    for j in range(kw):
                        yy = min(max(y + i - kh // 2, 0), height - 1)
                        xx = min(max(x + j - kw // 2, 0), width - 1)
                        total += weights[i, j] * float(image[yy, xx])
                out[y, x] = total

    return convolve


def convolution_inputs(rng, size):
    image, bell = rng.random((size, size + 5), np.float32), np.array([1, 4, 6, 4, 1]) / 16
    return image, np.outer(bell, bell), np.zeros_like(image)


def sobel(jit):
    @jit(parallel=True)
    def edges(rgb):
        height, width, _ = rgb.shape
        gray = np.empty((height, width))
        for y in prange(height):
            for x in range(width):
                gray[y, x] = 0.299 * rgb[y, x, 0] + 0.587 * rgb[y, x, 1] + 0.114 * rgb[y, x, 2]
        out = np.zeros((height, width), np.uint8)
        for y in prange(1, height - 1):
            up, mid, down = gray[y - 1], gray[y], gray[y + 1]
            for x in range(1, width - 1):
                gx = up[x + 1] - up[x - 1] + 2 * (mid[x + 1] - mid[x - 1]) + down[x + 1] - down[x - 1]
                gy = down[x - 1] - up[x - 1] + 2 * (down[x] - up[x]) + down[x + 1] - up[x + 1]
                out[y, x] = min(255, int(math.sqrt(gx * gx + gy * gy)))
        return out

    return edges


def sobel_inputs(rng, size):
    return (rng.integers(0, 256, (size, size + 5, 3), np.uint8),)


def median_filter(jit):
    @jit
    def insertion_sort(values):
        for i in range(1, len(values)):
            key = values[i]
            j = i - 1
            while j >= 0 and values[j] > key:
                values[j + 1] = values[j]
                j -= 1
            values[j + 1] = key

    @jit(parallel=True)
    def despeckle(image):
        out = image.copy()
        for y in prange(1, image.shape[0] - 1):
            window = np.empty(9, dtype=image.dtype)
            for x in range(1, image.shape[1] - 1):
                k = 0
                for dy in range(-1, 2):
                    for dx in range(-1, 2):
                        window[k] = image[y + dy, x + dx]
                        k += 1
                insertion_sort(window)
                out[y, x] = window[4]
        return out

    return despeckle


def median_filter_inputs(rng, size):
    return (rng.integers(0, 256, (size, size + 5), np.uint8),)


def game_of_life(jit):
    @jit(parallel=True)
    def evolve(board, generations):
        rows, cols = board.shape
        current = board.copy()
        following = np.empty_like(board)
        for _ in range(generations):
            for i in prange(rows):
                for j in range(cols):
                    alive = 0
                    for di in (-1, 0, 1):
                        for dj in (-1, 0, 1):
                            if (di != 0 or dj != 0) and current[(i + di) % rows][(j + dj) % cols]:
                                alive += 1
                    following[i][j] = 1 if alive == 3 or (alive == 2 and current[i][j] == 1) else 0
            current, following = following, current
        return current

    return evolve


def game_of_life_inputs(rng, size):
    return rng.integers(0, 2, (size, size + 5), np.uint8), 5
