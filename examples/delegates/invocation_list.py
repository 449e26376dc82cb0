"""One invocation list holds an object's method and a free function. Python and C both fire it."""

from pyvtable import CStr, MulticastDelegate, f32, i32


class Logger:
    def on_hit(self, damage: int, distance: float, weapon: str) -> None:
        print("method:", damage, distance, weapon)


def announce(damage: int, distance: float, weapon: str) -> None:
    print("function:", damage, distance, weapon)


hit = MulticastDelegate[[i32, f32, CStr]]()
hit.add(Logger().on_hit)
hit.add(announce)

hit.broadcast(5, 10.0, "text")
with hit.pointer as pointer:  # a call through the pointer is a call from C
    pointer(5, 10.0, "text")
