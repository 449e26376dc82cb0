"""Ctrl-C, a fork or exit, in the middle of another step, such as a call or completing a class."""

import textwrap

import pytest
from support import run_script

pytestmark = pytest.mark.skipif("sys.platform == 'win32'", reason="they fork, and send signals")

PRELUDE = """
import gc, itertools, os, signal, sys, threading, time, warnings
warnings.simplefilter("ignore", DeprecationWarning)  # about a fork among threads

def is_raised_from(is_the_moment, action, number=signal.SIGINT):
    "Sends a real signal at a call or a return."
    def look(frame, event, argument):
        if event in ("call", "c_return") and is_the_moment(frame):
            sys.setprofile(None)
            signal.raise_signal(number)
    try:
        sys.setprofile(look)
        action()
        sys.setprofile(None)
        time.sleep(0)
    except KeyboardInterrupt:
        return True
    return False

def inside(name, after=0):
    moments = itertools.count()
    return lambda frame: frame.f_code.co_qualname.endswith(name) and next(moments) == after

def on_a_thread(action):
    (thread := threading.Thread(target=action, daemon=True)).start()
    thread.join(60)
    assert not thread.is_alive()

def in_a_child(action):
    if not (child := os.fork()):
        signal.alarm(60)
        action()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def define_class():
    class Point(Struct):
        x: i64 = 1
    assert Point().x == 1

def start_slow_class(meanwhile):
    "Another thread is in the middle of it when this returns."
    global slowly
    def slowly():
        has_begun.set()
        meanwhile()
        return i64
    def define():
        class Slow(Struct):
            x: "slowly()"
    has_begun = threading.Event()
    threading.Thread(target=define, daemon=True).start()
    has_begun.wait()
"""


def run(script, **environment):
    return run_script(PRELUDE + textwrap.dedent(script), **environment)


@pytest.mark.parametrize("name", ["SIGINT", "SIGALRM"])
def test_a_class_is_whole_after_an_interrupted_first_use(name):
    script = f"""
        signal.signal(signal.{name}, signal.default_int_handler)
        for moment in itertools.count():
            c = bind_header("time.h")
            if not is_raised_from(inside("_install_fields", moment), c.timespec, signal.{name}):
                break
            assert c.timespec(tv_nsec=5).tv_nsec == 5
        print(moment > 2)
    """
    assert run(script) == "True"


@pytest.mark.parametrize(
    "place", ["take_code", "_LLVMLock.__enter__", "ObjectRef.__del__", "_let_go_now"]
)
def test_compiling_goes_on_after_ctrl_c(place):
    script = f"""
        @compiled
        def one() -> i64: return 1
        @compiled
        def two() -> i64: return 2
        @compiled
        def call() -> i64: return helper()
        def check(): results.append(call())
        gc.disable()  # or code might be let go out of the profiler's sight
        helper, results = one, []
        check()
        for moment in range(2):
            helper = two
            assert is_raised_from(inside({place!r}, moment), check)
            assert call() == 2
            helper = one
            on_a_thread(check)
        print(results)
    """
    assert run(script) == "[1, 1, 1]"


def test_ctrl_c_arrives_as_itself_while_a_jobs_pointers_are_followed():
    script = """
        class Node(Struct):
            next: "Node | None" = None
            @virtual
            def visit(self) -> None: ...
        class Other(Node): ...
        @compiled
        def cut(node: Node) -> None:
            node.next = None
        def schedule():
            Job(cut, Node(Other(Node(Other())))).schedule().complete()
        schedule()
        print(sum(is_raised_from(inside("__hash__", after), schedule) for after in range(30)) > 0)
    """
    assert run(script) == "True"


def test_a_second_ctrl_c_does_not_wait():
    script = """
        def impatiently():
            for press in 1, 2:
                print(press)
                signal.raise_signal(signal.SIGINT)
            print("too late")
        try:
            class Stuck(Struct):
                x: "impatiently()"
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run(script).split() == ["1", "2", "stopped"]


def test_compiling_leaves_a_signal_handler_that_c_has_set():
    script = """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.signal.restype = ctypes.c_void_p
        libc.signal(signal.SIGINT, libc.getpid)
        define_class()
        print(libc.signal(signal.SIGINT, None) == ctypes.cast(libc.getpid, ctypes.c_void_p).value)
    """
    assert run(script) == "True"


def test_our_finalizers_finish_and_pass_ctrl_c_on():
    script = """
        class Point(Struct):
            x: i64 = 0
            def listen(self) -> None: pass
        @compiled
        def invert(point: Point) -> f64: return 1 / point.x

        assert invert(Point(1)) and is_raised_from(inside("let_go"), gc.collect)

        event, held = MulticastDelegate[[]](), [Point()]
        event.add(held[0].listen, weak=True)
        assert is_raised_from(inside("_remove_from"), held.clear) and len(event) == 0

        sys.unraisablehook = lambda report: print(report.exc_type.__name__)
        held = [Point()]
        handles = [Job(invert, held[0]).schedule()]
        while not handles[0].done:
            time.sleep(0.001)
        assert is_raised_from(inside("JobHandle.__del__"), handles.clear)
        assert is_raised_from(inside("_note_freed"), held.clear)
        Job(invert, Point(1)).run()
        gc.collect()
        print("end")
    """
    assert run(script).split() == ["ZeroDivisionError", "end"]


def test_a_fork_waits_for_a_thread_whose_finalizer_needs_another_lock():
    script = """
        class Listener:
            def listen(self): pass
        event, held = MulticastDelegate[[]](), [Listener()]
        event.add(held[0].listen, weak=True)
        start_slow_class(lambda: (time.sleep(0.2), held.clear()))
        signal.alarm(60)
        in_a_child(define_class)
        print(len(event))
    """
    assert run(script) == "0"


def test_ctrl_c_while_a_fork_waits_leaves_the_child_no_lock():
    script = """
        def press_twice():
            for _ in range(2):
                time.sleep(0.1)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.1)
        start_slow_class(press_twice)
        try:
            in_a_child(define_class)
        except KeyboardInterrupt:
            print(os.wait()[1])
    """
    assert run(script) == "0"


def test_a_child_binds_a_header_that_a_thread_was_binding_at_the_fork(tmp_path):
    script = """
        class SlowImport:
            def find_spec(self, name, *_):
                if name == "pyvtable.header.libclang" and not has_begun.is_set():
                    sys.meta_path.remove(self)
                    spec = importlib.util.find_spec(name)
                    load = spec.loader.exec_module
                    spec.loader.exec_module = lambda module: (
                        has_begun.set(), time.sleep(0.2), load(module)
                    )
                    return spec
        import importlib.util
        has_begun = threading.Event()
        sys.meta_path.insert(0, SlowImport())
        threading.Thread(target=bind_header, args=["errno.h"]).start()
        has_begun.wait()
        in_a_child(lambda: print(bind_header("stdio.h").EOF, flush=True))
    """
    assert run(script, PYVTABLE_CACHE_DIR=str(tmp_path)) == "-1"


def test_a_finalizer_at_exit_does_not_wait_for_a_stopped_daemon_thread():
    script = """
        class Last:
            def __del__(self):
                define_class()
                os.write(1, b"done")
        gc.set_threshold(10**9)
        last = Last()
        last.cycle = last
        del last
        signal.alarm(60)
        start_slow_class(lambda: time.sleep(0.3))
    """
    assert run(script) == "done"


def test_a_full_disk_leaves_no_drafts_in_the_cache(tmp_path):
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
        @compiled
        def one() -> i64: return 1
        print(one())
    """
    assert run(script, PYVTABLE_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1") == "1"
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == []


def test_a_module_that_another_thread_is_importing_counts_as_absent():
    script = """
        import importlib.util
        for name in "ctypes", "asyncio", "numpy", "decimal":
            if name not in sys.modules:  # as an import leaves it, before its first line
                spec = importlib.util.find_spec(name)
                spec._initializing = True
                sys.modules[name] = importlib.util.module_from_spec(spec)
        class Holder(Struct):
            data: VoidPtr
        def seven() -> i64: return 7
        with guard():
            Delegate[[], i64]().bind(seven)
            Holder(bytearray(4))
        print(Job(seven).schedule().complete()[0])
    """
    assert run(script) == "7"


def test_a_thread_imports_bindings_while_another_binds_a_header():
    script = """
        signal.alarm(60)
        start_slow_class(lambda: (time.sleep(0.2), bind_header("errno.h")))
        import pyvtable.bindings  # as a generated file does
        print(bind_header("errno.h").EINTR)
    """
    assert run(script) == "4"


def test_building_does_not_wait_for_a_job_that_may_reach_anything():
    script = """
        class Node(Struct):
            next: "Node | None" = None
        def first(node: Node) -> None: is_scheduled.wait()
        def second(node: Node) -> None:
            has_begun.set()
            is_built.wait()
        is_scheduled, has_begun, is_built = (threading.Event() for _ in range(3))
        signal.alarm(60)
        node = Node()
        handles = [Job(each, node).schedule() for each in (first, second)]
        is_scheduled.set()
        has_begun.wait()
        class Inner(Struct):
            x: i64 = 1
        class Outer(Struct):
            inner: Inner
            node: Node | None = None
            @virtual
            @compiled
            def get(self) -> i64: return self.inner.x
        address = FunctionPointer[[Outer], i64](Outer.get)
        is_built.set()
        print(Outer().get())
    """
    assert run(script) == "1"


LENT = """
class Cell(Struct):
    size: i64

@compiled
def with_array(cells: PolyArray[Cell], visit: FunctionPointer[[], None]) -> None:
    visit()

@compiled
def with_element(cell: Cell, visit: FunctionPointer[[], None]) -> None:
    visit()

@compiled
def with_run(run: Array[Cell], visit: FunctionPointer[[], None]) -> None:
    visit()

cells = PolyArray(Cell, map(Cell, range(3)))
first = next(iter(cells))
LENDERS = {
    "array": lambda visit: with_array(cells, visit),
    "element": lambda visit: with_element(first, visit),
    "run": lambda visit: with_run(cells.of(Cell), visit),
}

def lend_on_a_thread(how):
    has_begun = threading.Event()
    def stay() -> None:
        has_begun.set()
        time.sleep(600)
    threading.Thread(target=LENDERS[how], args=[stay], daemon=True).start()
    has_begun.wait()

def resize():
    cells.remove(first)
    cells.extend(map(Cell, range(100)))
    assert len(cells.of(Cell)) == 102

def is_refused():
    try:
        cells.remove(first)
    except BufferError:
        return True
    return False

def finish(*results):
    print(*results, flush=True)
    os._exit(0)
"""


@pytest.mark.parametrize("how", ["array", "element", "run"])
def test_a_child_resizes_a_polyarray_that_a_thread_had_lent_at_the_fork(how):
    body = f"lend_on_a_thread({how!r}); in_a_child(resize); finish(is_refused())"
    assert run_script(PRELUDE + LENT + body) == "True"


def test_so_does_one_that_was_forked_in_a_callback():
    body = """
        lend_on_a_thread("array")
        with_element(Cell(), lambda: in_a_child(resize))
        finish(is_refused())
    """
    assert run_script(PRELUDE + LENT + textwrap.dedent(body)) == "True"


@pytest.mark.parametrize("how", ["array", "element", "run"])
def test_what_the_forking_thread_has_lent_stays_lent_until_its_call_returns(how):
    body = f"""
        def fork() -> None:
            global child, was_refused
            child, was_refused = os.fork(), is_refused()
        LENDERS[{how!r}](fork)
        if child:
            os.waitpid(child, 0)
        resize()
        finish(was_refused)
    """
    assert run_script(PRELUDE + LENT + textwrap.dedent(body)).split() == ["True"] * 2
