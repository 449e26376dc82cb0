"""To Python code, a job is an ordinary thread: its context, hooks, signals and exit."""

import contextvars
import decimal
import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import weakref

import pytest
from host import Handler, sum_over
from support import PATIENCE, UNDER_THREAD_SANITIZER, c_library, run_script

from pyvtable import Job, Struct, compiled, each, f64, i32, i64, virtual

number = contextvars.ContextVar("number", default=-1)


@pytest.fixture(autouse=True)
def three_digits_and_seven():
    token = number.set(7)
    with decimal.localcontext(prec=3):
        yield
    number.reset(token)


def on_a_worker(job):
    handle = job.schedule()
    while not handle.done:
        time.sleep(0.001)
    return handle.complete()


def python(*arguments, typed=None, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command,
        input=typed,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def third() -> f64:
    return float(decimal.Decimal(1) / 3)


def read(value: i32 = 0) -> i32:
    return number.get()


def change() -> i32:
    number.set(number.get() + 1)
    decimal.getcontext().prec += 1
    return decimal.getcontext().prec


class Reader(Struct):
    @virtual
    def read(self) -> i32:
        return number.get()


@compiled
def ask(reader: Reader) -> i32:
    return reader.read()


# Context variables.


@pytest.mark.parametrize("start", [Job.run, on_a_worker, lambda job: job.schedule().complete()])
def test_python_code_in_a_job_has_the_callers_context(start):
    assert start(Job(third))[0] == 0.333
    assert start(Job(read))[0] == 7
    assert start(Job(ask, Reader()))[0] == 7
    assert start(Job(sum_over, Handler(read), 3))[0] == 21


def test_the_context_is_that_of_the_moment_of_scheduling():
    may_start = threading.Event()
    Job(lambda: may_start.wait() and None).schedule()
    handles = [Job(third).schedule(), Job(read).schedule()]
    decimal.getcontext().prec = 1
    number.set(8)
    handles += [Job(third).schedule(after=handles), Job(read).schedule()]
    decimal.getcontext().prec = 2
    may_start.set()
    assert [handle.complete()[0] for handle in handles] == [0.333, 7, 0.3, 8]


def test_a_jobs_changes_reach_its_later_elements_and_only_a_serial_runs_reach_the_caller():
    def step(index: i64) -> i32:
        return change()

    for _ in range(5):
        assert list(on_a_worker(Job(step, each(range(3))))) == [4, 5, 6]
        assert list(Job(step, each(range(3))).schedule().complete()) == [4, 5, 6]
        assert Job(step, each(range(3)), parallel=True).run()[0] == 4
    assert (number.get(), decimal.getcontext().prec) == (7, 3)
    assert contextvars.Context().run(on_a_worker, Job(read))[0] == -1
    Job(step, each(range(3))).run()
    assert (number.get(), decimal.getcontext().prec) == (10, 6)


def test_jobs_and_callbacks_inside_a_job_follow_the_same_rules():
    seen = []

    def outer() -> None:
        Job(change).run()
        Job(change).schedule()
        seen.extend([number.get(), Job(read).schedule().complete()[0], sum_over(read, 1)])
        seen.append(contextvars.Context().run(sum_over, read, 1))

    on_a_worker(Job(outer))
    assert seen == [8, 8, 8, -1]


def test_every_thread_of_a_parallel_job_has_its_own_copy_and_the_hooks():
    script = """
        import decimal, sys, threading
        together = threading.Barrier(4)
        def work(index: i64) -> i64:
            decimal.getcontext().prec += index
            together.wait()
            return decimal.getcontext().prec
        decimal.getcontext().prec = 3
        job, traced = Job(work, each(range(4)), parallel=True), set()
        print(*job.run())
        def trace(frame, event, argument):
            if frame.f_code is work.__code__:
                traced.add(threading.get_ident())
        threading.settrace(trace)
        print(*job.schedule().complete(), len(traced))
    """
    assert run_script(script, PYVTABLE_THREADS="4").splitlines() == ["3 4 5 6", "3 4 5 6 4"]


def test_a_finished_job_keeps_nothing_of_its_context():
    def schedule():
        number.set(value := threading.Event())
        return weakref.ref(value), Job(lambda: None).schedule()

    alive, handle = contextvars.Context().run(schedule)
    while not handle.done:
        time.sleep(0.001)
    gc.collect()
    assert alive() is None


def test_a_job_that_runs_no_python_needs_no_gil():
    script = """
        import ctypes, sys, threading
        from host import meet, library
        threading.settrace(lambda *_: None)
        sys.setswitchinterval(100)
        first = Job(meet, 2).schedule()
        second = Job(meet, 2).schedule(after=[first])
        holding_the_gil = ctypes.PyDLL(library.name).meet
        holding_the_gil.restype = ctypes.c_bool
        print(holding_the_gil(2), holding_the_gil(2))
    """
    assert run_script(script) == "True True"


# Trace and profile functions.


@pytest.mark.parametrize("everywhere", ["", "_all_threads"])
@pytest.mark.parametrize("kind", ["trace", "profile"])
def test_hooks_see_jobs_from_when_they_are_set_until_they_are_removed(kind, everywhere):
    if not hasattr(threading, f"set{kind}{everywhere}"):
        pytest.skip("new in Python 3.12")
    script = f"""
        import sys, threading, time
        def work() -> None: ...
        calls = []
        def hook(frame, event, argument):
            if event == "call" and frame.f_code is work.__code__:
                calls.append(event)
        for each_hook in (None, hook, None, hook):
            threading.set{kind}{everywhere}(None)
            threading.set{kind}{everywhere}(each_hook)
            handle = Job(work).schedule()
            while not handle.done:
                time.sleep(0.001)
            for _ in range(9):
                Job(work).schedule().complete()
            print(len(calls), sys.get{kind}() is None)
    """
    lines = run_script(script, PYVTABLE_THREADS="1").splitlines()
    is_clear = not everywhere
    assert lines == ["0 True", f"10 {is_clear}", "10 True", f"20 {is_clear}"]


@pytest.mark.parametrize("core", ["ctrace", "pytrace"])
def test_coverage_measures_jobs_on_a_pool_that_has_already_started(core, tmp_path):
    pytest.importorskip("coverage")
    (tmp_path / "measured.py").write_text("def first():\n    pass\ndef second():\n    pass\n")
    script = f"""
        import coverage, sys, time
        sys.path.append({str(tmp_path)!r})
        import measured
        def on_a_worker(function):
            handle = Job(function).schedule()
            while not handle.done:
                time.sleep(0.001)
        on_a_worker(measured.first)
        for function in (measured.first, measured.second):
            measure = coverage.Coverage(None, config_file=False, include=measured.__file__)
            with measure.collect():
                on_a_worker(function)
            on_a_worker(measured.first)
            print(measure.get_data().lines(measured.__file__))
    """
    assert run_script(script, COVERAGE_CORE=core, PYVTABLE_THREADS="1").split() == ["[2]", "[4]"]


# Signals.


def blocked_signals():
    return signal.pthread_sigmask(signal.SIG_BLOCK, [])


@pytest.mark.parametrize("sent", [signal.SIGTERM, getattr(signal, "SIGUSR1", None)])
def test_a_jobs_child_process_gets_signals(sent):
    def work() -> i32:
        with subprocess.Popen(["sleep", "5"]) as child:
            child.send_signal(sent)
        return child.returncode

    assert on_a_worker(Job(work))[0] == -sent


def test_a_job_and_its_threads_block_the_signals_that_its_caller_did():
    seen = []

    def work() -> None:
        thread = threading.Thread(target=lambda: seen.append(blocked_signals()))
        thread.start()
        thread.join()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        on_a_worker(Job(work))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    on_a_worker(Job(work))
    assert seen == [before | {signal.SIGUSR1}, before]


def test_a_job_in_c_blocks_no_signals_either():
    library = c_library("""#include <signal.h>
        int is_blocked(int number) {
            sigset_t blocked;
            pthread_sigmask(SIG_BLOCK, 0, &blocked);
            return sigismember(&blocked, number);
        }""")

    @library.function
    def is_blocked(number: i32) -> i32: ...

    assert on_a_worker(Job(is_blocked, signal.SIGTERM))[0] == 0


@pytest.mark.skipif(UNDER_THREAD_SANITIZER, reason="it holds signals back from time.sleep")
def test_ctrl_c_wakes_the_main_thread_while_workers_are_busy_and_idle_ones_take_no_signal():
    script = """
        import os, signal, threading, time
        may_end = threading.Event()
        def press() -> None:
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGINT)
            may_end.wait()
        start = time.monotonic()
        try:
            handle = Job(press).schedule()
            time.sleep(60)
        except KeyboardInterrupt:
            print(time.monotonic() - start < 30)
        may_end.set()
        handle.complete()
        time.sleep(0.3)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        print(signal.sigwait([signal.SIGTERM]).name)
    """
    assert run_script(script).split() == ["True", "SIGTERM"]


# Exit.

CHILDREN = """
    import concurrent.futures, multiprocessing, os, sys, threading, time, warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
    Job(lambda: None).schedule().complete()  # a child may start its pool while it imports this

    def schedule(action=lambda: os.write(1, b"finished ")):
        Job(lambda: time.sleep(0.2) or action() and None).schedule()

    def put(queue):
        schedule(lambda: queue.put("queued"))

    if __name__ == "__main__":
        context = multiprocessing.get_context({method!r})
{body}
"""


def run_with_children(method, body):
    body = textwrap.indent(textwrap.dedent(body), " " * 8)
    return run_script(CHILDREN.format(method=method, body=body))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_process_finishes_its_jobs_before_it_closes_its_queues(method):
    body = """
        queue = context.Queue()
        child = context.Process(target=put, args=[queue])
        child.start()
        child.join()
        print(queue.get(timeout=10))
    """
    assert run_with_children(method, body) == "queued"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_workers_of_process_pools_finish_their_jobs(method):
    body = """
        with context.Pool(1) as pool:
            pool.apply(schedule)
            pool.close()
            pool.join()
        with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
            executor.submit(schedule)
    """
    assert run_with_children(method, body) == "finished finished"


@pytest.mark.parametrize("has_pool", [False, True])
def test_a_child_finishes_a_job_that_its_last_thread_schedules(has_pool):
    body = f"""
        def start():
            if {has_pool}:
                Job(lambda: None).schedule()
            threading.Timer(0.2, schedule).start()
        context.Process(target=start).start()
    """
    assert run_with_children("fork", body) == "finished"


def test_a_child_reports_its_own_unseen_failures():
    body = """
        sys.unraisablehook = lambda report: print(type(report.exc_value).__name__, flush=True)
        kept = [Job(lambda: [][0]).schedule()]
        while not kept[0].done:
            time.sleep(0.001)
        child = context.Process(target=lambda: kept.append(Job(lambda: {}[0]).schedule()))
        child.start()
        child.join()
        kept.clear()
    """
    assert run_with_children("fork", body).split() == ["KeyError", "IndexError"]


COUNT = """
import time
from pyvtable import Job, each
count = Job(lambda index: time.sleep(0.05) or print(index), each(range({})))
"""


def test_jobs_finish_after_a_typo_at_the_prompt():
    done = python("-i", typed=COUNT.format(3) + "typo\n)\nhandle = count.schedule()\ntypo\n")
    assert done.stdout.split() == ["0", "1", "2"]


def test_jobs_finish_after_an_exception_that_a_tool_has_shown():
    shown = "import code; code.InteractiveInterpreter().runsource('typo'); count.schedule()"
    assert python("-c", COUNT.format(3) + shown).stdout.split() == ["0", "1", "2"]


@pytest.mark.parametrize("as_module", [False, True])
def test_an_uncaught_exception_cancels_jobs(as_module, tmp_path):
    (tmp_path / "crash.py").write_text(COUNT.format(10**6) + "count.schedule()\ntypo")
    arguments = ["-m", "crash"] if as_module else [tmp_path / "crash.py"]
    done = python(*arguments, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert done.stderr.splitlines()[-1].startswith("NameError")


def test_exit_waits_for_a_job_inside_a_job():
    script = """
        import threading, time
        started = threading.Event()
        def inner(index: i64) -> i64:
            started.set()
            time.sleep(0.1)
            return index
        Job(lambda: print(*Job(inner, each(range(3))).run())).schedule()
        started.wait()
    """
    assert run_script(script) == "0 1 2"


DAEMON = """
import atexit, threading, time
atexit.register(time.sleep, 0.1)  # after pyvtable's, so that the thread has time to complain
from pyvtable import *
@compiled
def spin(going: i64) -> None:
    while going:
        pass
def nap(index: i64) -> None:
    time.sleep(0.001)
def compare(a: VoidPtr, b: VoidPtr) -> i32:
    return nap(0) or 0
Compare = FunctionPointer[[VoidPtr, VoidPtr], i32]
@Library(None).function
def qsort(base: VoidPtr, count: usize, size: usize, compare: Compare) -> None: ...
def work():
    while True:
        {}
spin(0)
threading.Thread(target=work, daemon=True).start()
time.sleep(0.3)
"""


@pytest.mark.parametrize(
    "work",
    [
        "Job(spin, 1).run()",
        "Job(spin, each(range(1, 9)), parallel=True).run()",
        "Job(nap, each(range(10**6))).run()",
        "Job(nap, each(range(10**6)), parallel=True).run()",
        "Job(lambda: spin(1)).run()",
        "Job(nap, 0).schedule().complete()",
        "Job(nap, 0).schedule(); nap(0); nap(0)",
        "spin(1)",
        "qsort(Array(u8, 10**5), 10**5, 1, compare)",
    ],
)
def test_a_daemon_thread_ends_quietly(work):
    done = python("-c", DAEMON.format(work))
    assert (done.returncode, done.stderr) == (0, "")


def test_a_daemon_thread_that_waits_for_a_job_adds_nothing_to_a_crash():
    errors = python("-c", DAEMON.format("Job(spin, 1).schedule().complete()") + "typo").stderr
    assert errors.count("Traceback") == 1
    assert errors.splitlines()[-1].startswith("NameError")


# The size of the pool.

POOL_SIZE = """
import builtins, os, sys, threading
from pyvtable import Job
os.sched_getaffinity = lambda process: range(8)
def redirected(path, *arguments, open=open, **options):
    return open(str(path).replace("/proc/self", sys.argv[1]), *arguments, **options)
builtins.open = redirected
def threads():
    return len(os.listdir("/proc/self/task"))
# A sanitizer starts a thread of its own with the first.
threading.Thread(target=threading.Event().wait, daemon=True).start()
before = threads()
handle = Job(lambda: None).schedule()
print(threads() - before)
"""


def pool_size(folder, *options, **environment):
    """On a machine of eight CPUs, with `folder` in place of /proc/self."""
    unset = {"PYVTABLE_THREADS": "", "PYTHON_CPU_COUNT": ""}
    done = python(*options, "-c", POOL_SIZE, folder, **unset | environment)
    return int(done.stdout) if done.stdout else done.stderr


@pytest.mark.parametrize(
    ("options", "environment", "size"),
    [
        ([], {}, 8),
        ([], {"PYTHON_CPU_COUNT": "11"}, 11),
        ([], {"PYTHON_CPU_COUNT": "default"}, 8),
        (["-X", "cpu_count=3"], {"PYTHON_CPU_COUNT": "5"}, 3),
        (["-X", "cpu_count=default"], {"PYTHON_CPU_COUNT": "5"}, 8),
        (["-X", "cpu_count=3"], {"PYVTABLE_THREADS": "4"}, 4),
    ],
)
def test_the_pool_follows_pythons_cpu_count(options, environment, size, tmp_path):
    assert pool_size(tmp_path, *options, **environment) == size


def test_a_bad_cpu_count_is_refused(tmp_path):
    assert "cpu_count" in pool_size(tmp_path, PYTHON_CPU_COUNT="0").lower()


V2 = "30 20 0:26 {root} {place} rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "31 20 0:27 / {place}/memory rw - cgroup cgroup rw,memory\n"
    "32 20 0:28 {root} {place} rw - cgroup cgroup rw,cpu,cpuacct\n"
)


def v1(quota, folder="."):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("mounts", "root", "groups", "files", "size"),
    [
        (V2, "/", "0::/", {"cpu.max": "250000 100000"}, 3),
        (V2, "/", "0::/", {"cpu.max": "1000 100000"}, 1),
        (V2, "/", "0::/", {"cpu.max": "max 100000"}, 8),
        (V2, "/", "0::/", {"cpu.max": "9900000 100000"}, 8),
        (V2, "/", "0::/", {"cpu.max": "5 0"}, 8),
        (V2, "/", "0::/a/b/c", {"a/cpu.max": "4 2", "a/b/cpu.max": "10 2", "d/cpu.max": "1 1"}, 2),
        (V2, "/", "0::/../other", {"cpu.max": "1 1"}, 8),
        (V1, "/", "5:cpuset:/x\n4:cpu,cpuacct:/a/b\n0::/", v1(-1, "a/b") | v1(400_000, "a"), 4),
        (V1, "/docker/1", "4:cpu,cpuacct:/docker/1", v1(150_000), 2),
        (V1, "/docker/1", "4:cpu,cpuacct:/docker/1/a", v1(600_000) | v1(500_000, "a"), 5),
    ],
    ids=lambda value: {V1: "v1", V2: "v2"}.get(value) if isinstance(value, str) else None,
)
def test_the_pool_fits_a_containers_cpu_quota(mounts, root, groups, files, size, tmp_path):
    place = tmp_path / "control groups"
    for name, content in files.items():
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).write_text(f"{content}\n")
    escaped = str(place).replace(" ", r"\040")
    (tmp_path / "mountinfo").write_text(mounts.format(root=root, place=escaped))
    (tmp_path / "cgroup").write_text(groups + "\n")
    assert pool_size(tmp_path) == size
