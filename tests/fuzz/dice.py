"""Random choices that a seed fixes on every version of Python."""

import random


class Dice:
    """Built on `random()` alone, the one method whose sequence Python promises to keep."""

    def __init__(self, seed):
        self.uniform = random.Random(seed).random

    def chance(self, probability):
        return self.uniform() < probability

    def between(self, low, high):
        """Both ends included."""
        return low + int(self.uniform() * (high - low + 1))

    def pick(self, items):
        return items[self.between(0, len(items) - 1)]

    def weighted(self, weights):
        """A key of the dict, as likely as its value says."""
        point = self.uniform() * sum(weights.values())
        for item, weight in weights.items():
            point -= weight
            if point < 0:
                return item
        raise ValueError("no weight is positive")

    def shuffled(self, items):
        return sorted(items, key=lambda _: self.uniform())

    def bits(self, count):
        return (self.between(0, 2**32 - 1) << 32 | self.between(0, 2**32 - 1)) >> (64 - count)
