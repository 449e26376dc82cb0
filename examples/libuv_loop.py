"""A libuv timer, which queues work for libuv's threads. That work is compiled, and needs no GIL."""

from pyvtable import bind_header, compiled, downcast, give, i64, release

uv = bind_header("uv.h", "libuv.so.1")


class Sum(uv.uv_work_t):
    limit: i64
    total: i64 = 0


@compiled
def work(request: uv.uv_work_t) -> None:
    task = downcast(request, Sum)
    for number in range(task.limit):
        task.total += number


def after_work(request: uv.uv_work_t, status: int) -> None:
    totals.append(downcast(request, Sum).total)
    release(request)


def tick(timer: uv.uv_timer_t) -> None:
    uv.uv_queue_work(timer.loop, give(Sum(limits.pop())), work, after_work)
    if not limits:
        uv.uv_close(timer, None)  # a uv_timer_t is a uv_handle_t


loop, timer, limits, totals = uv.uv_loop_t(), uv.uv_timer_t(), [10, 1000, 100_000], list[int]()
uv.uv_loop_init(loop)
uv.uv_timer_init(loop, timer)
uv.uv_timer_start(timer, tick, 0, 5)
uv.uv_run(loop, uv.UV_RUN_DEFAULT)
print("totals:", sorted(totals), "closed:", uv.uv_loop_close(loop) == 0)
