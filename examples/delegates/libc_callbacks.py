"""`qsort_r` with a bound method and userdata, and `pthread_create` with two kinds of routine."""

from collections.abc import Callable

from pyvtable import (
    Array,
    Borrowed,
    Delegate,
    Library,
    Ptr,
    Struct,
    VoidPtr,
    compiled,
    i32,
    i64,
    release,
    u64,
    usize,
)

libc = Library("libc.so.6")


@libc.function
def qsort_r(
    base: VoidPtr,
    count: usize,
    size: usize,
    compare: Borrowed[Callable[[Ptr[i32], Ptr[i32], VoidPtr], i32]],
    userdata: VoidPtr,
) -> None: ...


@libc.function
def pthread_create(
    thread: Ptr[u64], attributes: VoidPtr, start: Callable[[VoidPtr], VoidPtr], argument: VoidPtr
) -> i32:
    raise NotImplementedError


@libc.function
def pthread_join(thread: u64, result: Ptr[VoidPtr]) -> i32:
    raise NotImplementedError


class Nearness:
    def __init__(self, centre: int) -> None:
        self.centre = centre

    def compare(self, a: Ptr[i32], b: Ptr[i32]) -> int:
        return abs(a.value - self.centre) - abs(b.value - self.centre)


numbers = Array(i32, [1, 40, 12, 9, 25])
order = Delegate[[Ptr[i32], Ptr[i32]], i32](Nearness(10).compare)
qsort_r(numbers, len(numbers), 4, *order.with_userdata(2))
print("nearest to 10 first:", list(numbers))


class Summer(Struct):
    limit: i64

    @compiled
    def run(self) -> VoidPtr:  # on C's thread, with no GIL
        total = 0
        for number in range(self.limit + 1):
            total += number
        return total


for name, routine in (("Python", lambda: 42), ("compiled", Summer(100).run)):
    start = Delegate[[], VoidPtr](routine)
    thread, result = Ptr[u64](0), Ptr[VoidPtr](0)
    pthread_create(thread, None, *start.with_userdata(0))
    pthread_join(thread.value, result)
    release(start)  # C might have kept it, until the thread ended
    print(f"the {name} thread returned", result.value)
