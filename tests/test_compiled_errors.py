"""`try`, `raise` and `print` in compiled code, beside the same source in Python."""

import enum
import textwrap
import traceback

import pytest
from host import Handler, fire_on_thread, keep
from support import bytes_kept_by, define, interrupt_script, run_script

import pyvtable
from pyvtable import Job, compiled, each, i32, i64

PRELUDE = """
class Log(Struct):
    value: i64
    name: CStr = field(length=8, default="log")

    @virtual
    def ask(self, n: i64) -> i64:
        if n % 2:
            raise KeyError(n)
        return n

class Fussy(Exception):
    def __init__(self, code):
        super().__init__(f"code {code}")
        self.code = code

class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2

@compiled
def note(log: Log, digit: i64) -> None:
    log.value = log.value * 10 + digit

@compiled
def fail(n: i64) -> i64:
    if n == 1:
        raise ValueError("one", n)
    if n == 2:
        raise Fussy(n)
    return 12 // (n - 3)

@compiled
def ask_twice(log: Log, n: i64) -> i64:
    return log.ask(n) + log.ask(n + 2)
"""

PROGRAMS = {
    "except, else and finally": """
        try:
            fail(n)
        except (ValueError, KeyError):
            note(log, 1)
        except ArithmeticError as error:
            note(log, 2)
            print(error, type(error).__name__, isinstance(error, ZeroDivisionError))
        else:
            note(log, 3)
        finally:
            note(log, 4)
    """,
    "leaving through finally": """
        for i in range(4):
            try:
                try:
                    if i == n:
                        break
                    if i == 1:
                        continue
                    fail(i + n)
                finally:
                    note(log, i + 1)
            except Fussy:
                return
        note(log, 9)
    """,
    "variables keep what they had": """
        a = b = 0
        try:
            a = 1
            b = fail(n)
            a = 2.5
            b = fail(n - 1)
        except Exception:
            print(a, b)
    """,
    "from, context and again": """
        try:
            fail(n)
        except ValueError as error:
            raise RuntimeError(f"wrapped {error}") from error
        except Fussy:
            raise KeyError(n) from None
        except ZeroDivisionError:
            note(log, fail(1))
        try:
            fail(n - 3)
        except ValueError:
            note(log, 5)
            raise
        raise IndexError from OSError(2, "none")
    """,
    "an exception that outlasts its handler": """
        first = None
        for i in range(n, 5):
            try:
                fail(i % 4)
            except Exception as error:
                if first is None:
                    first = error
        if first is not None:
            raise first
    """,
    "an exception that is raised again": """
        try:
            try:
                fail(1)
            except ValueError as first:
                raise KeyError(n) from first
        except KeyError as error:
            kept = error
        if n == 0:
            raise kept from None
        try:
            fail(3)
        except ZeroDivisionError as other:
            if n == 1:
                raise kept from other
            if n == 2:
                raise other
            raise kept
    """,
    "an exception's own attributes": """
        try:
            fail(n)
        except Fussy as error:
            note(log, int(error.code))
            error.add_note("seen")
            raise
    """,
    "exceptions from a Python override": """
        for i in range(n, n + 4):
            try:
                note(log, ask_twice(log, i) % 10)
            except KeyError as error:
                print("no", error.args[0])
        log.ask(n)
    """,
    "a store that is refused": """
        try:
            log.value = (n + 1) << 61
        except OverflowError:
            log.value = -1
    """,
    "a message shows a struct as it was": """
        own = Log(n)
        try:
            raise ValueError(f"{own} {log}")
        finally:
            own.value = log.value = 77
    """,
    "print and format specs": """
        x, mixed = n / 3, 0.5 if n % 2 else n
        text = f"{log}"
        note(log, 8)
        print(f"{n * 1000:,} {x:8.3f}|{n:#x} {n > 1} {mixed} {Level(n % 2 + 1)!r}", end=" ")
        print(f"{x:{n}.{n}}", text)
        print(n, (x, None), log.name, len(log.name), "%5d" % n, str(n) + "!", sep=", ", end=".")
        print("{:>4}".format(n).upper(), log.name == "log", round(x, 2), range(n), [n, x])
    """,
}


def described(error):
    if error is None:
        return None
    chain = described(error.__cause__), described(error.__context__), error.__suppress_context__
    return type(error).__name__, error.args, getattr(error, "__notes__", None), chain


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_code_does_what_python_does(name, capsys):
    body = textwrap.indent(textwrap.dedent(PROGRAMS[name]), "    ")
    source = f"{PRELUDE}\n@compiled\ndef main(log: Log, n: i64) -> None:{body}"

    def outcomes(decorator):
        names = define(source, compiled=decorator, enum=enum)
        for n in range(5):
            log, error = names["Log"](), None
            try:
                names["main"](log, n)
            except Exception as caught:
                error = caught
            yield described(error), log.value, capsys.readouterr().out

    assert list(outcomes(pyvtable.compiled)) == list(outcomes(lambda function: function))


def in_python(value):
    raise LookupError(value)


@compiled
def innermost(handler: Handler, value: i32) -> i32:
    return handler(value) if value > 0 else max(1 // x for x in range(value, 1))


@compiled
def outermost(handler: Handler, value: i32) -> i32:
    try:
        return innermost(handler, value)
    finally:
        value += 1


@pytest.mark.parametrize(
    "route",
    [
        lambda value: outermost(in_python, value),
        lambda value: Job(outermost, in_python, each(range(value, value + 2))).run(),
        lambda value: Job(outermost, in_python, value).schedule().complete(),
    ],
)
@pytest.mark.parametrize(("value", "last"), [(0, []), (1, ["in_python"])])
def test_a_traceback_shows_every_compiled_frame_and_none_of_ours(route, value, last):
    with pytest.raises((ZeroDivisionError, LookupError)) as caught:
        route(value)
    _, _, *frames = traceback.extract_tb(caught.tb)
    assert [frame.name for frame in frames] == ["outermost", "innermost", *last]
    assert frames[0].line == "return innermost(handler, value)"


def test_it_catches_on_a_thread_of_c_with_no_guard(unraisable):
    handler = Handler(in_python)

    @compiled
    def forgiving(value: i32) -> i32:
        try:
            return handler(value)
        except LookupError:
            return -value

    keep(forgiving)
    assert (fire_on_thread(3), fire_on_thread(4), unraisable) == (-3, -4, [])


def test_catching_needs_no_gil():
    script = """
        import ctypes
        from host import keep, library
        @compiled
        def handler(value: i32) -> i32:
            try:
                if value:
                    raise ValueError(f"{value} is odd")
                return 1 // value
            except (ValueError, ArithmeticError):
                return 7
        keep(handler)
        holding_the_gil = ctypes.PyDLL(library.name)
        print(holding_the_gil.fire_on_thread(0), holding_the_gil.fire_on_thread(1))
    """
    assert run_script(script) == "7 7"


def test_caught_exceptions_are_freed():
    @compiled
    def stubborn(handler: Handler, times: i64) -> i64:
        for value in range(times):
            try:
                handler(value)
            except LookupError:
                times -= 1
        return times

    stubborn(in_python, 1)
    assert bytes_kept_by(lambda: stubborn(in_python, 5000)) < 20_000


def test_a_long_chain_of_exceptions_is_freed():
    @compiled
    def retry(count: i64) -> i64:
        kept = None
        for i in range(count):
            try:
                try:
                    raise KeyError(i) from kept
                except KeyError:
                    raise IndexError(i) from ValueError(i)
            except IndexError as error:
                kept = error
        return count

    assert retry(1_000_000) == 1_000_000


def test_ctrl_c_runs_finally():
    script = """
        @compiled
        def spin(n: i64) -> None:
            try:
                print("started")
                while n >= 0:
                    n = (n * n + 1) % 1009
            except Exception:
                print("wrong")
            finally:
                print("cleaned up")
        try:
            spin(1)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert interrupt_script(script) == "cleaned up\ninterrupted"


def test_it_needs_no_source_file_numba_or_numpy():
    script = """
        import sys
        sys.modules["numba"] = sys.modules["numpy"] = None
        exec('''@compiled
        def ratio(a: i64, b: i64) -> i64:
            try:
                return a // b
            except ZeroDivisionError:
                print(f"cannot divide {a:,}")
                return -1
        ''')
        print(ratio(6, 3), ratio(1000, 0))
    """
    assert run_script(script) == "cannot divide 1,000\n2 -1"


def test_a_function_of_hundreds_of_lines_carries_its_values_and_errors_throughout():
    steps = [
        "a = (a * {n} + log.value) % 1009",
        "x = x * 0.5 + a / {n}",
        "for i in range(a % 3): kept.value += i + {n}",
        "try: log.value += {n} // (a % 7)\n        except ZeroDivisionError: x = a",
        "if n == {n}: raise KeyError(a)",
    ]
    body = "\n        ".join(steps[n % 5].format(n=n) for n in range(1, 400))
    source = f"""{PRELUDE}
@compiled
def main(log: Log, n: i64) -> f64:
    a, x, kept = n, 0, Log(n)
    try:
        {body}
    finally:
        log.value += kept.value
    return x + a"""

    def outcomes(decorator):
        names = define(source, compiled=decorator, enum=enum)
        for n in (0, 4, 199, 399, 1000):
            log = names["Log"]()
            try:
                yield names["main"](log, n), log.value
            except KeyError as error:
                yield error.args, log.value

    assert list(outcomes(pyvtable.compiled)) == list(outcomes(lambda function: function))
