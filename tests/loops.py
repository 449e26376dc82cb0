"""libuv's and GLib's main loops, each with one timer, behind one interface."""

from collections.abc import Callable

from support import for_this_system

from pyvtable import Array, Library, VoidPtr, c_int, c_uint, u64, usize

uv, glib = (Library(for_this_system(name)) for name in ("libuv.so.1", "libglib-2.0.so.0"))
UV_TIMER = 13


@uv.function
def uv_default_loop() -> VoidPtr: ...
@uv.function
def uv_handle_size(kind: c_int) -> usize: ...
@uv.function
def uv_timer_init(loop: VoidPtr, timer: VoidPtr) -> c_int: ...
@uv.function
def uv_timer_start(
    timer: VoidPtr, callback: Callable[[VoidPtr], None], first: u64, repeat: u64
) -> c_int: ...
@uv.function
def uv_close(handle: VoidPtr, callback: VoidPtr) -> None: ...
@uv.function
def uv_run(loop: VoidPtr, mode: c_int) -> c_int: ...
@glib.function
def g_main_loop_new(context: VoidPtr, is_running: c_int) -> VoidPtr: ...
@glib.function
def g_timeout_add(every: c_uint, function: Callable[[VoidPtr], c_int], data: VoidPtr) -> c_uint: ...
@glib.function
def g_source_remove(source: c_uint) -> c_int: ...
@glib.function
def g_main_loop_run(loop: VoidPtr) -> None: ...
@glib.function
def g_main_loop_quit(loop: VoidPtr) -> None: ...


class UvLoop:
    def __init__(self, tick):
        self.tick, self.timer = tick, Array(u64, uv_handle_size(UV_TIMER) // 8)
        uv_timer_init(uv_default_loop(), self.timer)
        self.pause(1)

    def pause(self, milliseconds):
        uv_timer_start(self.timer, lambda timer: self.tick(), milliseconds, milliseconds)

    def run(self):
        uv_run(uv_default_loop(), 0)

    def stop(self):
        uv_close(self.timer, None)


class GLibLoop:
    def __init__(self, tick):
        self.tick, self.loop, self.source = tick, g_main_loop_new(None, 0), None
        self.pause(1)

    def pause(self, milliseconds):
        if self.source:
            g_source_remove(self.source)
        self.source = g_timeout_add(milliseconds, lambda data: (self.tick(), 1)[1], None)

    def run(self):
        g_main_loop_run(self.loop)

    def stop(self):
        g_source_remove(self.source)
        g_main_loop_quit(self.loop)


LOOPS = {"libuv": UvLoop, "GLib": GLibLoop}
