"""Strings, sorting, primes and graphs."""

import numpy as np


def edit_distance(jit):
    @jit
    def levenshtein(a, b):
        if len(a) == 0:
            return len(b)
        previous = np.arange(len(b) + 1)
        current = np.zeros_like(previous)
        for i in range(1, len(a) + 1):
            current[0] = i
            for j in range(1, len(b) + 1):
                cost = 0 if a[i - 1] == b[j - 1] else 1
                current[j] = min(previous[j] + 1, current[j - 1] + 1, previous[j - 1] + cost)
            previous, current = current, previous
        return previous[-1]

    return levenshtein


def edit_distance_inputs(rng, size):
    letters = np.frombuffer(b"ACGT", np.uint8)
    return rng.choice(letters, size), rng.choice(letters, size + 5)


def quicksort(jit):
    @jit
    def partition(a, low, high):
        pivot = a[high]
        i = low
        for j in range(low, high):
            if a[j] < pivot:
                a[i], a[j] = a[j], a[i]
                i += 1
        a[i], a[high] = a[high], a[i]
        return i

    @jit
    def sort(a):
        stack = np.empty((64, 2), dtype=np.int64)
        stack[0, 0], stack[0, 1] = 0, len(a) - 1
        top = 1
        while top > 0:
            top -= 1
            low, high = stack[top, 0], stack[top, 1]
            while low < high:
                p = partition(a, low, high)
                # The longer side waits, which keeps the stack shallow.
                if p - low < high - p:
                    stack[top, 0], stack[top, 1] = p + 1, high
                    high = p - 1
                else:
                    stack[top, 0], stack[top, 1] = low, p - 1
                    low = p + 1
                top += 1

    return sort


def quicksort_inputs(rng, size):
    return (rng.random(size),)


def sieve(jit):
    @jit(cache=True)
    def primes_up_to(limit):
        is_prime = np.ones(limit + 1, dtype=np.bool_)
        is_prime[:2] = False
        for p in range(2, int(limit**0.5) + 1):
            if is_prime[p]:
                for multiple in range(p * p, limit + 1, p):
                    is_prime[multiple] = False
        return np.nonzero(is_prime)[0]

    return primes_up_to


def sieve_inputs(rng, size):
    return (size,)


def union_find(jit):
    @jit(inline="always")
    def find(parent, node):
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    @jit
    def components(n, edges):
        parent = np.arange(n)
        size = np.ones(n, dtype=np.int64)
        count = n
        for u, v in edges:
            a, b = find(parent, u), find(parent, v)
            if a == b:
                continue
            if size[a] < size[b]:
                a, b = b, a
            parent[b] = a
            size[a] += size[b]
            count -= 1
        labels = np.empty(n, dtype=np.int32)
        for node in range(n):
            labels[node] = find(parent, node)
        return count, labels

    return components


def union_find_inputs(rng, size):
    return size, rng.integers(0, size, (size, 2))
