"""The classes and helpers that the programs of `dynamic` may name. Each names only earlier ones."""

DEFINITIONS = {
    "Point": """class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Point((self.x + other.x) % 97, other.y)

    def move(self, step):
        self.x = (self.x + step) % 97
        return self.x""",
    "Box": """@dataclass
class Box:
    x: int
    item: object = None
    items: list = field(default_factory=list)

    def move(self, step):
        self.x = 60 // step
        return step""",
    "Failure": """class Failure(ValueError):
    def __init__(self, value):
        super().__init__(value)
        self.value = value""",
    "Guard": """class Guard:
    def __init__(self, caught):
        self.caught, self.x = caught, 0

    def __enter__(self):
        self.x += 1
        return self.x

    def __exit__(self, cls, error, traceback):
        self.x += 2 if cls is None else 5
        return isinstance(error, self.caught)""",
    "checked": """def checked(k):
    if k % 7 == 3:
        raise Failure(k)
    if k % 7 == 5:
        raise KeyError(k)
    return k""",
    "either": """def either(condition, first, second):
    if condition:
        return first
    return second""",
    "digest": """def digest(value):
    if value is None:
        return 1
    if isinstance(value, (int, lc.i32)):
        return int(value)
    if isinstance(value, float):
        return int(value * 4) + 2
    if isinstance(value, lc.int2):
        return int(value.x) * 3 + int(value.y)
    if isinstance(value, tuple):
        return sum(value) + len(value)
    return value.x * 5 + (value.y if isinstance(value, Point) else len(value.items))""",
    "total": """def total(items):
    result = 0
    for item in items:
        result = (result * 7 + digest(item) + 1) % 10007
    return result""",
}
