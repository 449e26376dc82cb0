"""`field(forward=True)`."""

from abc import abstractmethod

import cloudpickle
import pytest
from support import c_library, define, run_script

from pyvtable import (
    Array,
    Const,
    CStr,
    FunctionPointer,
    Job,
    LayoutError,
    Ptr,
    Struct,
    UnboundError,
    compiled,
    each,
    field,
    i64,
    virtual,
)

library = c_library("""
    #include <stdint.h>
    typedef struct Pipe { int64_t (*is_same)(struct Pipe *, const char *); int64_t state; } Pipe;
    static const char word[] = "word";
    static int64_t is_same(Pipe *self, const char *text) { return self->state * (text == word); }
    Pipe *cs_pipe(void) { static Pipe it = {is_same, 7}; return &it; }
    int64_t ask(Pipe *pipe) { return pipe->is_same(pipe, word); }
""")


class Pipe(Struct):
    is_same: FunctionPointer[["Pipe", CStr], i64]
    state: i64


@library.function
def cs_pipe() -> Pipe: ...
@library.function
def ask(pipe: Pipe) -> i64: ...


def test_the_other_object_gets_itself_and_cs_own_pointers():
    class Wrapper(Pipe):
        inner: Ptr[Pipe] = field(forward=True)

    assert ask(Wrapper(inner=Wrapper(inner=cs_pipe()))) == 7
    for empty in Wrapper(), Wrapper(inner=Pipe()):
        with pytest.raises(UnboundError, match=r"Wrapper\.inner\.is_same"):
            ask(empty)
    circle = Wrapper()
    circle.inner = circle
    with pytest.raises(RecursionError):
        ask(circle)


class Meter(Struct):
    @virtual
    @abstractmethod
    def add(self, amount: i64 = 1) -> i64: ...

    @virtual
    def unit(self) -> i64:
        return 1


class Counter(Meter):
    total: i64 = 0

    @compiled
    def add(self, amount: i64 = 1) -> i64:
        self.total += amount
        return self.total

    def unit(self):
        return 1 // self.total


class Metric(Meter):
    real: Ptr[Meter] = field(forward=True)

    def unit(self):
        return 1000


def test_it_serves_python_compiled_code_jobs_and_subclasses():
    class Twice(Metric):
        def add(self, amount=1):
            return super().add(2 * amount)

    @compiled
    def both(meter: Meter) -> i64:
        return meter.add(amount=10) + meter.unit()

    meter = Metric(counter := Counter())
    assert (meter.add(), both(meter), Twice(meter).add(2), counter.total) == (1, 1011, 15, 15)
    meters = Array(Metric, [Metric(Counter(n)) for n in range(3)])
    assert list(Job(Meter.add, each(meters), 1, parallel=True).run()) == [1, 2, 3]


def test_an_exception_comes_through_and_the_class_reaches_a_worker():
    made = define(
        """
        class Base(Struct):
            @virtual
            def share(self, parts: i64) -> i64: return 12 // parts
        class Proxy(Base):
            real: Ptr[Base] = field(forward=True)
        proxy = Proxy(Base())
        """
    )
    with pytest.raises(ZeroDivisionError):
        made["proxy"].share(0)
    sent = cloudpickle.dumps(made["proxy"])
    assert run_script(f"import pickle; print(pickle.loads({sent}).share(4))") == "3"


@pytest.mark.parametrize("kind", [Ptr[Pipe], Ptr[Const[Meter]], i64])
def test_it_must_point_to_the_base(kind):
    with pytest.raises(LayoutError, match="a writable Ptr to the class's own base, Meter"):

        class Wrong(Meter):
            real: kind = field(forward=True)


def test_a_tables_data_is_not_left_at_zero_unawares():
    source = """
        class Methods(Struct):
            version: i64 = 0
            kind: i64 = 7

            @staticmethod
            @virtual
            def read(file: "File") -> i64:
                return 5

        class File(Struct):
            methods: Ptr[Const[Methods]] = field(table=Methods)

        class Wrapper(File):
            real: Ptr[File] = field(forward=True)
            {}

        wrapper = Wrapper(real=File())
    """
    with pytest.raises(LayoutError, match=r"not its table's data\. Set version in"):
        define(source.format(""))
    wrapper = define(source.format("version = 0"))["wrapper"]
    assert (wrapper.read(), wrapper.methods.version, wrapper.methods.kind) == (5, 0, 7)
