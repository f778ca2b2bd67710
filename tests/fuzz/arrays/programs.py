"""Writes a program line by line. Each line is run at once, and is mostly kept only if NumPy accepts it.

Variables hold only small multiples of 1/16, so that no comparison depends on rounding. Other results are
only returned.
"""

import random
import string
import warnings
from typing import NamedTuple

import numpy as np

from tests.fuzz.arrays.grammar import EXPRESSIONS, HELPERS, STATEMENTS

DTYPES = ["f8"] * 5 + ["f4", "f4", "i8", "i8", "i4", "u1", "?", "c16"]
_LARGEST = 40_000


class Program(NamedTuple):
    seed: int
    text: str

    def function(self):
        namespace = {"np": np, "__name__": "fuzzed"}
        exec(compile(HELPERS + self.text, f"<array program {self.seed}>", "exec"), namespace)
        return namespace["program"]

    def interrupted(self):
        """With a line that only CPython can run."""
        lines = self.text.splitlines(keepends=True)
        lines.insert(random.Random(self.seed).randint(3, len(lines) - 1), "    __import__('os').getpid()\n")
        return self._replace(text="".join(lines))


def arguments(seed):
    """Three arrays with related shapes, in various layouts. The last may be a view of the first."""
    dice, numbers = random.Random(seed), np.random.default_rng(seed)
    lengths = dice.choice([(2, 3, 3, 4, 5, 7)] * 4 + [(0, 1, 1, 2, 6), (3, 20, 33), (2, 150, 150)])
    shape = [dice.choice(lengths) for _ in range(dice.choice([1, 2, 2, 2, 3, 4]))]
    while np.prod(shape) > _LARGEST:
        shape.pop()

    def array(lengths):
        dtype = np.dtype(dice.choice(DTYPES))
        values = numbers.integers(
            0 if dtype.kind in "ub" else -3, 2 if dtype.kind == "b" else 5, (2, *lengths)
        )
        made = (values[0] + 1j * values[1] if dtype.kind == "c" else values[0]).astype(dtype)
        layout = dice.random()
        if layout < 0.15:
            return np.repeat(made, 2, -1)[..., ::2]
        return np.asfortranarray(made) if layout < 0.3 else made

    x, y = array(shape), array(shape)
    z = dice.choice([x, x[::-1], x.T]) if dice.random() < 0.2 else array(shape[dice.randrange(len(shape)) :])
    return {"x": x, "y": y, "z": z, "k": dice.choice([1, 2])}


def _is_exact(value):
    numbers = np.asarray(value).astype(complex).ravel().view(float) * 16
    return bool((np.isnan(numbers) | ((numbers == np.rint(numbers)) & (abs(numbers) < 2048))).all())


class Writer(string.Formatter):
    def __init__(self, seed):
        self.seed, self.dice, self.lines = seed, random.Random(~seed << 32), []
        self.pool, self.results, self.depth = ["x", "y", "z"], [], 0
        self.variables = self.run([])

    def run(self, lines):
        variables = {"np": np, **arguments(self.seed)}
        exec(HELPERS + "\n".join(lines), variables)
        return variables

    def value(self, text):
        return eval(text, self.variables)

    def get_value(self, key, args, kwargs):
        return getattr(self, key)()

    def expression(self):
        outer = vars(self).get("subject")
        self.depth += 1
        try:
            return self.format(self.dice.choice(self.dice.choice(EXPRESSIONS)))
        finally:
            self.depth, self.subject = self.depth - 1, outer

    # Holes. The first array in a template is its subject, which the later ones fit.

    def b(self):
        if self.depth < 2 and self.dice.random() < 0.3:
            text = f"({self.expression()})"
            if isinstance(found := self.value(text), np.ndarray) and found.ndim and _is_exact(found):
                return text
        return self.dice.choice(self.pool + self.pool[3:] * 2)

    def a(self):
        self.subject = self.b()
        return self.subject

    def few(self):
        """For a product in which each of its elements meets each of the subject's."""
        text = self.b()
        if self.value(text).size * self.value(self.subject).size > _LARGEST:
            raise ValueError
        return text

    def target(self):
        self.subject = self.dice.choice(self.pool)
        return self.subject

    def same(self):
        return self.subject

    @property
    def shape(self):
        return self.value(self.subject).shape

    def _broadcasting_to(self, shape):
        for _ in range(8):
            text = self.b() + self.dice.choice(["", "", "", "[:1]", "[..., k - 1 : k]", "[::-1]", "[0]"])
            found = np.shape(self.value(text))
            if len(found) <= len(shape) and all(n in (1, m) for n, m in zip(found[::-1], shape[::-1])):
                return text
        return self.number()

    def like(self):
        return self._broadcasting_to(self.shape)

    def fitting(self):
        if self.dice.random() < 0.3:
            return f"{self.subject}[::-1][{self.last_key}] * 2"
        return self._broadcasting_to(np.shape(self.value(f"{self.subject}[{self.last_key}]")))

    def mask(self):
        self.last_key = f"{self.subject} {self.dice.choice(['> 0', '!= 1', '== 2', '< k'])}"
        return self.last_key

    def again(self):
        return self.last_key

    def key(self):
        forms = [
            ":",
            ":",
            "1:",
            ":-1",
            "1:-1",
            "2:",
            "::2",
            "::-1",
            "k:",
            ":k",
            "0",
            "-1",
            "k",
            "1:2",
            "None",
            "3:0:-2",
        ]
        items = self.dice.choices(forms, k=self.dice.randint(1, len(self.shape)))
        self.last_key = ", ".join(["..."] * (self.dice.random() < 0.2) + items)
        return self.last_key

    def indices(self):
        return self.dice.choice(["np.array([1, 0, -1, 1])", "np.arange(k + 1)[::-1]", "np.array([[0], [k]])"])

    def fancy(self):
        items = self.dice.choices([":", "0", "1:", "np.array([1])"], k=self.dice.randint(1, len(self.shape)))
        at = self.dice.randrange(len(items))
        items[at] = self.dice.choice([self.indices(), f"np.arange({self.subject}.shape[{at}]) % 2 == 0"])
        self.last_key = ", ".join(items)
        return self.last_key

    def axis(self):
        return str(self.dice.randrange(-1, len(self.shape)))

    def axes(self):
        some = tuple(self.dice.sample(range(len(self.shape)), self.dice.randint(1, len(self.shape))))
        return self.dice.choice(["None", self.axis(), self.axis(), str(some)])

    def order(self):
        return str(tuple(self.dice.sample(range(len(self.shape)), len(self.shape))))

    def reshaped(self):
        own = f"{self.subject}.shape"
        return self.dice.choice(
            ["-1", "(-1, 1)", f"(-1, {own}[-1])", f"{own}[::-1]", f"({own}[0], -1)", "(2, -1)"]
        )

    def subscripts(self):
        operands, letters, terms = [self.b() for _ in range(self.dice.choice([1, 2, 2, 3]))], {}, []
        for text in operands:
            term = ""
            for length in self.value(text).shape:
                fitting = [x for x, n in letters.items() if n == length and x not in term]
                term += self.dice.choice(fitting * 3 + [string.ascii_lowercase[len(letters)]])
                letters[term[-1]] = length
            terms.append(term)
        if np.prod([*letters.values()], dtype=float) > 20 * _LARGEST:
            raise ValueError
        result = self.dice.sample([*letters], self.dice.randint(0, min(len(letters), 3)))
        return ", ".join([repr(",".join(terms) + f"->{''.join(result)}"), *operands])

    def _choice(*options):
        return lambda self: self.dice.choice(options)

    number, small, positive = (
        _choice("2", "1", "0", "k", "0.5"),
        _choice("1", "-1", "2"),
        _choice("1", "2", "3"),
    )
    dtype, norm = _choice("float", "np.float32", "complex", "bool"), _choice("1", "2", "np.inf")
    ufunc = _choice("add", "maximum", "minimum", "logical_or", "subtract")
    mode = _choice("'edge'", "'wrap'", "'reflect'", "'symmetric'")

    # Lines

    def line(self):
        """Gives False once it has written one that raises."""
        name, sort = f"v{len(self.lines)}", self.dice.random()
        if sort < 0.55:
            text = f"{name} = {self.expression()}"
        elif sort < 0.65:
            text = f"{self.target()} = {self.subject} + {self.like()}"
        else:
            text = self.format(self.dice.choice(STATEMENTS))
        if sort >= 0.55:
            text = self.dice.choice(["", "", "", "for _ in range(k): ", "if k > 1: "]) + text
        try:
            variables = self.run([*self.lines, text])
        except (ValueError, IndexError):
            self.lines += [text] * (is_kept := self.dice.random() < 0.05)
            return not is_kept
        made = variables.get(name, 0)
        if np.size(made) <= _LARGEST and all(_is_exact(variables[x]) for x in self.pool):
            self.variables, is_array = variables, isinstance(made, np.ndarray) and made.ndim
            self.lines.append(text)
            self.results += [name] * (name in variables)
            self.pool += [name] * bool(is_array and _is_exact(made) and "fft" not in text)
        return True


def generate(seed):
    writer = Writer(seed)
    wanted = writer.dice.randint(2, 6)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        while len(writer.lines) < wanted:
            try:
                if not writer.line():
                    break
            except (ValueError, IndexError, TypeError, AttributeError, MemoryError, Warning):
                continue
    unread = [x for x in writer.results if "".join(writer.lines).count(x) == 1]
    results = [x for x in writer.results if x in unread or writer.dice.random() < 0.2]
    lines = [*writer.lines, f"return [{', '.join([*results, 'x'])}]"]
    return Program(seed, "\n\ndef program(x, y, z, k):\n" + "".join(f"    {line}\n" for line in lines))
