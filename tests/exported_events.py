"""Delegates and a PolyArray, which test_export_events.py runs with and without Python."""

from collections.abc import Callable

from support import LIBC

from pyvtable import (
    Array,
    ByValue,
    CStr,
    Delegate,
    ErrorInfo,
    FunctionPointer,
    Library,
    MulticastDelegate,
    PolyArray,
    Ptr,
    Struct,
    UnboundError,
    VoidPtr,
    addressof,
    c_int,
    c_long,
    compiled,
    error_value,
    export,
    f32,
    f64,
    i8,
    i64,
    usize,
    virtual,
)

libc = Library(LIBC)


@libc.function
def labs(number: c_long) -> c_long: ...
@libc.function
def strlen(text: CStr) -> usize: ...


class Log(Struct):
    digits: i64 = 0

    @compiled
    def note(self, digit: i64) -> None:
        self.digits = self.digits * 10 + digit


log = Log()


@compiled
def note(digit: i64) -> None:
    Log.at(addressof(log)).note(digit)


@export
@compiled
def take_log() -> i64:
    own = Log.at(addressof(log))
    digits, own.digits = own.digits, 0
    return digits


@compiled
def hook(error: ErrorInfo) -> None:
    note(9)


class Ear(Struct):
    @virtual
    @compiled
    def hear(self, number: i64) -> None:
        note(1)

    @virtual(on_error=hook)
    @compiled
    def object(self, number: i64) -> None:
        if number < -1:
            raise KeyError(number)


class SharpEar(Ear):
    @compiled
    def hear(self, number: i64) -> None:
        note(2)


class Point(Struct):
    x: f64
    y: f64


@compiled
def with_payload(
    number: i64,
    small: i8,
    real: f32,
    text: CStr,
    numbers: Array[i64],
    point: ByValue[Point],
    pair: tuple[i64, f64],
    call: Callable[[c_long], c_long],
    nothing: VoidPtr = 0,
) -> None:
    if number < 0:
        raise ValueError(f"{number} is negative")
    total = small + real + strlen(text) + sum(numbers) + point.y + pair[0] + pair[1]
    note(int(total) + call(-1) + nothing)


ear, sharp = export(Ear()), SharpEar()
inner = Delegate[[i64], None](sharp.hear)
heard = export(MulticastDelegate[[i64]]())
heard.add(ear.hear)
heard.add(with_payload, -20, 1.5, "four", Array(i64, [3, 4]), Point(9, 2), (7, 1.5), labs)
heard.add(note).remove()
heard.add(ear.object)
heard.add(inner)
heard.add(log.note, weak=True)


@error_value(-5)
@compiled
def halved(number: i64) -> i64:
    if number % 2:
        raise ValueError("odd")
    return number // 2


magnitude = export(Delegate[[c_long], c_long](labs))
half = export(Delegate[[i64], i64](halved))
unbound = export(Delegate[[i64], i64](error=-3))
silent, echo = export(MulticastDelegate[[]]()), export(MulticastDelegate[[]]())
with_context, context = half.with_userdata(0)


@compiled
def again() -> None:
    echo.broadcast()


echo.add(again), echo.add(again)


class Button(Struct):
    on_press: FunctionPointer[[i64], None]
    on_drag: FunctionPointer[[VoidPtr, i64], i64]
    member: FunctionPointer[[Ear, i64], None]


button = export(Button(heard, with_context, Ear.hear))


@export
@compiled
def fire(number: i64) -> i64:
    silent.broadcast()
    try:
        heard.broadcast(number)
        return half(number) + magnitude.execute(-100) + with_context(context, 2000)
    except ExceptionGroup:
        return -10
    except ValueError:
        try:
            return unbound(number)
        except UnboundError:
            return -20


# A PolyArray.


class Node(Struct):
    value: i64


class Monster(Struct):
    health: i64
    loot: Ptr[Node] = None

    @virtual
    @compiled
    def worth(self) -> i64:
        return self.health + (self.loot.value if self.loot else 0)


class Ghost(Monster):
    age: i64 = 100

    @compiled
    def worth(self) -> i64:
        return self.age


class Troll(Monster):
    pass


monsters = export(PolyArray(Monster, [Monster(8, Node(5)), Ghost(2), Monster(4)]))
ghosts = export(PolyArray(Ghost))


@export
@compiled
def split(all: PolyArray[Monster]) -> i64:
    for monster in list(all):
        monster.health //= 2
        all.append(monster)
    all.append(Troll(1, Node(len(all))))
    return sum(each.worth() + 1000 * isinstance(each, Troll) for each in all)


@export
@compiled
def litter(count: i64) -> c_int:
    head = Monster(0)
    for i in range(count):
        head.loot = Node(i)
    return 0


@export
@compiled
def point_into(all: PolyArray[Monster], holder: Ptr[Ptr[Monster]]) -> c_int:
    for each in all:
        holder.value = each
    return 0
