"""What test_export.py exports, and also runs in Python to compare."""

import enum
import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from support import IS_WINDOWS, LIBC

from pyvtable import (
    Array,
    Const,
    CppInterface,
    CStr,
    Dict,
    ErrorInfo,
    Library,
    List,
    Ptr,
    Struct,
    VoidPtr,
    addressof,
    c_int,
    compiled,
    const,
    emplace,
    error_value,
    export,
    f64,
    field,
    give,
    i64,
    release,
    u8,
    usize,
    virtual,
)

libc = Library(LIBC)


@libc.function
def strlen(text: CStr) -> usize: ...


class Node(Struct):
    value: i64
    next: "Ptr[Node]" = None

    @virtual
    @const
    @compiled
    def worth(self) -> i64:
        return self.value


class Double(Node):
    @compiled
    def worth(self) -> i64:
        return 2 * self.value


class Settings(Struct):
    name: CStr
    first: Ptr[Node]
    steps: Array[i64]
    primes: List[i64]
    prices: Dict[i64, f64]
    embedded: Double
    calls: i64 = 0


class Colour(enum.IntEnum):
    RED = 1


class Refused(ValueError):
    pass


ring = Node(1, Double(5))
ring.next.next = ring
settings = export(Settings("café", ring, Array(i64, [3, 4]), [2, 3, 5], {7: 0.5}, Double(9)))
squares = export("square_numbers")(Array(i64, [0, 1, 4, 9]))
GRID = np.arange(12.0).reshape(3, 4)
COLUMN = GRID[:, 1]


@export
@compiled
def constants(index: i64) -> f64:
    total = settings.first.worth() + settings.first.next.worth() + settings.first.next.next.value
    total += 100 * isinstance(settings.first.next, Double) + 1000 * strlen(settings.name)
    total += sum(settings.primes) + settings.steps[1] + settings.embedded.worth()
    return total + settings.prices[7] + GRID[index, 2] + COLUMN[index] + math.sin(index)


@export
@compiled
def counted() -> i64:
    own = Settings.at(addressof(settings))
    own.calls += 1
    own.first = Node(own.calls, own.first)
    own.primes.append(own.calls)
    return own.first.next.value


@export("churn")
@compiled
def build_and_drop(rounds: i64) -> i64:
    total = 0
    for _ in range(rounds):
        head = Node(0)
        for i in range(1000):
            head = Double(i, head) if i % 3 else Node(i, head)
        seen = {i: i * i for i in range(300)}
        node = head
        while node is not None:
            total += node.worth()
            node = node.next
        total += seen[299] + len({i % 7 for i in seen}) + sorted([3, 1, 2])[0]
    return total


@export
@compiled
def scaled(values: Array[f64], factor: f64) -> None:
    for i in range(len(values)):
        values[i] = math.floor(values[i]) * factor + 0.1


@compiled
def descend(depth: i64) -> i64:
    return descend(depth + 1) + 1


@export
@error_value(-7)
@compiled
def failing(case: i64, whole: i64, real: f64, text: CStr) -> i64:
    if case == 0:
        raise Refused(f"{whole} and {real}, {real:.2f} {whole:04d} {whole > 0} 100%")
    if case == 1:
        raise KeyError(whole)
    if case == 2:
        raise LookupError(f"no {text} or {text!r}")
    if case == 3:
        return settings.steps[whole]
    if case == 4:
        return 1 // (whole - whole)
    if case == 5:
        return Array(u8, [whole])[0]
    if case == 6:
        return int(real * math.inf)
    if case == 7:
        return int(math.exp(abs(real) + 1000))
    if case == 8:
        return Colour(whole)
    if case == 9:
        return int(settings.prices[whole])
    if case == 10:
        try:
            raise Refused(whole, real)
        except ValueError as error:
            raise RuntimeError(f"{type(error).__name__}: {error}") from error
    if case == 11:
        return descend(0)
    if case == 12:
        return whole << 62
    if case == 13:
        raise Refused
    try:
        return int(math.log(real - real))
    except OverflowError:
        return 1
    except ValueError:
        return 2


@compiled
def odd_only(number: i64) -> i64:
    if number % 2 == 0:
        raise Refused(f"{number} is even")
    return number


@export
@compiled
def through_host(call: Callable[[Callable[[i64], i64], i64], i64], number: i64) -> i64:
    try:
        return call(odd_only, number)
    except Refused:
        return -call(odd_only, 3)


# Objects that the host holds.


@compiled
def take_note(error: ErrorInfo, account: "Account", amount: i64) -> i64 | None:
    if amount > 1000:
        raise RuntimeError("the hook fails too")
    account.note = error.message
    return -error.line if amount > 100 else None


class Account(Struct):
    history: Ptr[Node] = None
    note: CStr = None

    @virtual(error=-1, on_error=take_note)
    @compiled
    def draw(self, amount: i64) -> i64:
        if amount > self.history.value:
            raise Refused(f"{amount} is too much")
        self.history = Node(self.history.value - amount, self.history)
        return self.history.value

    @virtual(destructor=True, error=-1)
    @compiled
    def close(self) -> c_int:
        return 0


@export
@compiled
def opened(balance: i64) -> Account:
    return give(Account(Node(balance)))


@export
@compiled
def open_into(out: Ptr[Ptr[Account]], balance: i64) -> None:
    out.value = Account(Node(balance))


@export
@compiled
def open_at(memory: VoidPtr, balance: i64) -> Account:
    return emplace(memory, Account(Node(balance)))


@export
@compiled
def not_given() -> Account:
    return Account()


@export
@compiled
def abandon(account: Account) -> c_int:
    release(account)
    return 0


@export
@compiled
def attach(hosts: Node, value: i64) -> None:
    hosts.next = Double(value)


class Stream(Struct):
    """C may move it."""

    first: Ptr[Node]
    private: VoidPtr = field(userdata=True)

    @virtual(destructor=True, error=-1)
    @compiled
    def close(self) -> i64:
        return self.first.value


@export
@compiled
def open_stream(out: Stream) -> None:
    emplace(out, Stream(Node(8)))


class Methods(Struct):
    @staticmethod
    @virtual
    @abstractmethod
    def read(file: "File") -> i64: ...


class File(Struct):
    methods: Ptr[Const[Methods]] = field(table=Methods)


class Sevens(File):
    @compiled
    def read(self) -> i64:
        return 7


@export
@compiled
def sevens() -> File:
    return give(Sevens())


if not IS_WINDOWS:

    class Shape(CppInterface):
        @virtual(destructor=True)
        @compiled
        def delete(self) -> None: ...

        @virtual
        @abstractmethod
        def area(self) -> f64: ...

    class Square(Shape):
        side: f64

        @compiled
        def area(self) -> f64:
            return self.side**2

    @export
    @compiled
    def square(side: f64) -> Shape:
        return give(Square(side))
