"""Random programs in the part of Python that compiles, for test_compiled_differential.py."""

WIDTHS = {
    f"{sign}{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if sign == "i" else (0, 2**bits - 1)
    for sign in "iu"
    for bits in (8, 16, 32, 64)
}
FLOATS = [0.0, -0.0, 0.5, -2.25, 3.0, 1e10, 2.0**53, -(2.0**63), 1e38, float("inf")]
CONSTANTS = [0, 1, 2, 3, 7, -1, -5, 100, 255, 2**31, 2**32 - 1, 2**63 - 1, 6364136223846793005]
LIMITS = ["2**63 - 1", "2**63", "-2**63", "2**64 - 1", "2**31", "0"]
MASKS = ["& 0xFF", "& 0xFFFF_FFFF", "& MASK", "% 2**16", "% 2**64", "% 1009", "% LIMIT", "& 7"]

HEAD = """
MASK, LIMIT, RATE, TABLE = 2**64 - 1, 97, 1.5, (3, -1, 4, 1, -5, 9, 2**40)
class Mode(enum.IntFlag):
    READ = 1
    WRITE = 2
    RUN = 8
class Pair(Struct):
    x: i32
    y: i64
class Item(Struct):
    {fields}
    real: f64
    single: f32
    flag: bool
    mode: Mode
    pair: Pair
class Shape(Struct):
    size: i16
    SIDES = 1
    @compiled
    def plain(self, n: i64) -> i64:
        return n % 5 + self.SIDES
    @virtual
    @compiled
    def visit(self, pairs: Array[Pair], n: i64) -> i64:
        return self.plain(n)
class Square(Shape):
    SIDES = 4
    side: u8
    @compiled
    def visit(self, pairs, n):
        pairs[n % len(pairs)] = Pair(self.side, n)
        return super().visit(pairs, n) // self.size
class Blob(Square):
    def plain(self, n):
        return [7, 8][n % 3]
    def __bool__(self):
        return self.size > 0
class Ghost(Shape):
    def visit(self, pairs, n):
        pairs[0] = pairs[-1]
        return [1][n % 2]
"""


def number_for(rng, kind, edginess):
    if kind[0] == "f":
        return rng.choice(FLOATS) if rng.random() < edginess else rng.randint(1, 99) / 4
    low, high = WIDTHS[kind]
    edges = [low, low + 1, high, high - 1, high // 2 + 1, 0, max(low, -1)]
    return rng.choice(edges) if rng.random() < edginess else rng.randint(max(low, -3), 12)


class Generator:
    """`is_simple` programs have no loops or arrays, so that a job over one may be vectorised."""

    def __init__(self, rng, is_simple):
        self.rng, self.is_simple = rng, is_simple
        kinds = rng.sample(list(WIDTHS), 4)
        self.fields = {f"n{index}": kind for index, kind in enumerate(kinds)}
        self.functions = []  # each one's name, and the types of its two numbers
        self.is_in_loop = False

    def one_of(self, *choices):
        """Each is text, or makes some."""
        choice = self.rng.choice(choices)
        return choice() if callable(choice) else choice

    def pair(self):
        if self.is_simple:
            return self.one_of("item.pair", "other.pair")
        return self.one_of(
            "p", "q", "p", "item.pair", "other.pair", lambda: f"pairs[{self.index()}]"
        )

    def index(self):
        return self.one_of(
            "0", "-1", "1", lambda: f"{self.stored()} % 3", lambda: f"{self.stored()} % 4 - 1"
        )

    def field(self):
        own = f"{self.one_of('item', 'item', 'other')}.{self.rng.choice(list(self.fields))}"
        return self.one_of(own, own, lambda: f"{self.pair()}.{self.one_of('x', 'y')}")

    def stored(self):
        """An integer that no loop makes grow."""
        own = f"item.{self.rng.choice(list(self.fields))}"
        return self.one_of(own, own, "a", "b", f"({self.rng.choice(CONSTANTS)})", "3", "LIMIT")

    def whole(self, depth):
        if depth <= 0:
            return self.one_of(self.field, self.stored, "i", "j")

        def inner():
            return self.whole(depth - self.rng.randint(1, 2))

        choices = [
            lambda: f"{inner()} {self.one_of(*'+-+-&|^')} {inner()}",
            lambda: f"{inner()} {self.one_of('//', '%')} {inner()}",
            lambda: f"{inner()} * {self.stored()}",
            lambda: f"({inner()} * {self.stored()} + {inner()}) {self.one_of(*MASKS)}",
            lambda: f"{inner()} * {self.stored()} % {self.stored()}",
            lambda: f"({inner()} * {self.stored()} + {inner()}) {self.one_of('// 1000', '>> 63')}",
            lambda: f"{inner()} {self.one_of(*MASKS)}",
            lambda: (
                f"{inner()} {self.one_of('<<', '>>', '>>')} "
                f"{self.stored()} % {self.one_of('5', '70')}"
            ),
            lambda: f"{self.one_of('-', '~', 'abs')}({inner()})",
            lambda: f"{self.one_of('min', 'max')}({inner()}, {inner()})",
            lambda: f"wrap({self.rng.choice(list(WIDTHS))}, {inner()})",
            lambda: f"{inner()} if {self.truth(depth - 1)} else {inner()}",
            lambda: f"{inner()} {self.one_of('or', 'and')} {inner()}",
            lambda: f"{self.one_of('int', 'round', 'math.floor')}({self.real(depth - 1)})",
            lambda: f"0 + {self.truth(depth - 1)}",
            lambda: f"TABLE[{inner()} % 9 - 2]",
            lambda: f"0 + {self.mode()}",
        ]
        rich = [
            lambda: f"shape.{self.one_of('SIDES', 'size', f'plain({self.stored()} % 99)')}",
            lambda: f"shape.visit(pairs, {self.stored()})",
            lambda: "shape.side if isinstance(shape, Square) else 2",
            lambda: (
                f"{self.one_of('sum', 'max')}(e.x + {self.stored()} for e in pairs[{self.slice()}])"
            ),
            lambda: f"len(range({self.stored()}, {self.stored()}, {self.stored()}))",
        ]
        calls = [self.call] * 2 * bool(self.functions)
        return f"({self.one_of(*choices, *calls, *rich * (not self.is_simple))})"

    def slice(self):
        return ":".join(self.one_of("", self.stored, "-1") for _ in range(3))

    def call(self):
        name = self.rng.choice(self.functions)
        items = self.one_of("item, other", "other, item", "item, item")
        rest = "" if self.is_simple else f", shape, pairs, {self.pair()}"
        return f"{name}({items}, {self.whole(0)} % 99, {self.stored()} & 63{rest})"

    def mode(self):
        own = self.one_of(
            "item.mode", "~item.mode", "Mode.READ", lambda: f"Mode({self.stored()} % 16)"
        )
        return self.one_of(own, f"({own} {self.one_of(*'&|^')} other.mode)")

    def real(self, depth):
        """Or now and then an integer."""
        if depth <= 0:
            return self.one_of(
                "item.real", "other.single", "x", "RATE", "0.25", "-0.0", self.stored
            )

        def inner():
            return self.real(depth - 1)

        return "({})".format(
            self.one_of(
                lambda: f"{inner()} {self.one_of(*'+-/')} {inner()}",
                lambda: f"{inner()} * {self.one_of('RATE', 'item.real', '3')}",
                lambda: f"{inner()} {self.one_of('//', '%')} {inner()}",
                lambda: f"{self.whole(depth - 1)} / {self.whole(0)}",
                lambda: f"{self.one_of('min', 'max')}({inner()}, {self.whole(0)})",
                lambda: f"{inner()} if {self.truth(0)} else {self.whole(0)}",
                lambda: f"{self.one_of('abs', 'math.sqrt', '-', 'float')}({inner()})",
            )
        )

    def truth(self, depth):
        def number():
            return self.rng.choice([self.whole, self.whole, self.real])(depth)

        order = self.one_of("<", "<=", "==", "!=", ">", ">=")
        choices = [lambda: f"{number()} {order} {number()}"] * 4
        choices += [lambda: f"{self.whole(depth)} {order} {self.one_of(*LIMITS)}"]
        choices += ["item.flag", lambda: f"{self.pair()} {self.one_of('==', 'is')} {self.pair()}"]
        choices += [
            lambda: f"Mode.RUN in {self.mode()}",
            lambda: f"{self.stored()} in range(a, 9, 2)",
        ]
        if depth > 0:
            choices += [
                lambda: f"not {self.truth(depth - 1)} {self.one_of('and', 'or')} {self.truth(0)}"
            ]
        choices += ["bool(shape)", "type(shape) is Square"] * (not self.is_simple)
        return f"({self.one_of(*choices)})"

    def block(self, depth, most=3):
        return [
            f"    {line}"
            for _ in range(self.rng.randint(1, most))
            for line in self.statement(depth)
        ]

    def loop(self, depth):
        was_in_loop, self.is_in_loop = self.is_in_loop, True
        counter = f"turns{depth}"
        head = self.one_of(
            lambda: [f"for j in range({self.stored()} % 4, {self.one_of('5', '-1, -1')}):"],
            lambda: [f"for j, p in enumerate(pairs[{self.slice()}]):"],
            lambda: ["for q, i in zip(reversed(pairs), TABLE):"],
            lambda: [
                f"{counter} = 3",
                f"while {counter} and {self.truth(0)}:",
                f"    {counter} -= 1",
            ],
        )
        body, self.is_in_loop = self.block(depth - 1), was_in_loop
        return head + body

    def attempt(self, depth):
        lines = ["try:", *self.block(depth - 1)]
        caught = self.one_of(
            "ZeroDivisionError", "(IndexError, ValueError)", "ReferenceError", "OverflowError", ""
        )
        if caught:
            # An integer beyond 64 bits is the one difference allowed, so it must reach the test.
            lines += [f"except {caught} as error:", "    if '64 bits' in str(error): raise"][
                : 1 + (caught[0] == "O")
            ]
            lines += self.block(depth - 1, 2) + ["else:", *self.block(0, 1)] * (
                self.rng.random() < 0.3
            )
        return lines + ["finally:", "    item.flag = not item.flag"] * (
            not caught or self.rng.random() < 0.3
        )

    def statement(self, depth):
        def narrow():
            return self.one_of(f"{self.whole(2)} % 100", self.whole(1), f"{self.whole(3)} & 63")

        choices = [
            lambda: [
                f"{self.one_of('i', 'j')} {self.one_of('=', '=', '+=', '-=', '^=')} {self.whole(3)}"
            ],
            lambda: [f"{self.field()} = {narrow()}"],
            lambda: [f"{self.field()} {self.one_of('+=', '-=', '|=')} {self.whole(0)}"],
            lambda: [
                f"{self.one_of('x', 'x', 'item.real', 'item.single')} "
                f"{self.one_of('=', '+=')} {self.real(2)}"
            ],
            lambda: [self.one_of(f"item.flag = {self.truth(1)}", f"item.mode = {self.mode()}")],
        ] * 2
        exits = ["return i", "raise ValueError(i)", *["break", "continue"] * self.is_in_loop]
        choices += [lambda: [f"if {self.truth(1)}: {self.one_of(*exits)}"]]
        if depth > 0:
            choices += [
                lambda: [
                    f"if {self.truth(1)}:",
                    *self.block(depth - 1),
                    "else:",
                    *self.block(depth - 1, 1),
                ]
            ] * 2
        if not self.is_simple:
            choices += [
                lambda: [
                    f"{self.one_of('p', 'q')} = "
                    f"{self.one_of(self.pair, 'Pair(a % 9, 1)', 'copy.copy(p)')}"
                ],
                lambda: [f"{self.one_of(f'pairs[{self.index()}]', 'item.pair')} = {self.pair()}"],
                lambda: [
                    f"pairs[0], pairs[{self.index()}], item.pair = "
                    f"{self.pair()}, item.pair, pairs[0]"
                ],
            ]
            choices += [lambda: self.loop(depth), lambda: self.attempt(depth)] * 2 * (depth > 0)
        return self.one_of(*choices)

    def function(self, name, kinds, result):
        rest = "" if self.is_simple else ", shape: Shape, pairs: Array[Pair], p: Pair"
        lines = [
            f"def {name}(item: Item, other: Item, a: {kinds[0]}, b: {kinds[1]}{rest}) -> {result}:"
        ]
        lines += ["    i, j, x = 1, a, 0", *["    q = pairs[1]"] * (not self.is_simple)]
        lines += self.block(2, 3 if self.is_simple else 5)
        seen = "i + j" if self.is_simple else "i + j + p.x + 3 * q.y"
        ending = f"({seen}) % 1009 + x" if result == "f64" else f"({seen}) % 100"
        self.functions.append(name)
        return "\n".join(["@compiled", *lines, f"    return {ending}"])

    def walk(self, kinds):
        """A function with its own loop over long arrays."""
        head = self.one_of(
            ["for item, a in zip(items, numbers):"],
            ["for k, item in enumerate(items[3:]):", "    a = numbers[k]"],
            ["for k in range(1, len(items)):", "    item, a = items[k], numbers[k - 1]"],
            ["for k, a in enumerate(numbers):", "    item = items[k]"],
        )
        fresh = self.one_of("i, j, x = 1, a, 0", "i, j, x = 1, a, 0", "j, x = a, 0.5", "j = a")
        self.is_in_loop = True
        lines = ["i, j, x = 1, 2, 0.0", *head, f"    {fresh}", *self.block(1, 2)]
        self.is_in_loop = False
        lines.append(f"return {self.one_of('0', 'i % 1009', '(i + j) % 1009 + x')}")
        parameters = f"items: Array[Item], other: Item, numbers: Array[{kinds[0]}], b: {kinds[1]}"
        return "\n    ".join([f"@compiled\ndef walk({parameters}) -> f64:", *lines])

    def program(self):
        """Its source, and the types of the two numbers that its `main` and `walk` take."""
        rng, kinds = self.rng, self.rng.choices(list(WIDTHS), k=2)
        helpers = [
            self.function(f"helper{n}", rng.choices(list(WIDTHS), k=2), rng.choice(list(WIDTHS)))
            for n in range(rng.randint(0, 2 - self.is_simple))
        ]
        fields = "; ".join(f"{name}: {kind}" for name, kind in self.fields.items())
        main = self.function("main", kinds, "f64")
        self.functions.pop()
        walk = [self.walk(kinds)] if self.is_simple else []
        return "\n".join([HEAD.format(fields=fields), *helpers, main, *walk]), kinds
