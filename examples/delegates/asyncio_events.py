"""Events from a C thread arrive in an asyncio loop."""

import asyncio

import device

from pyvtable import MulticastDelegate, i32, release


async def main() -> None:
    loop, readings = asyncio.get_running_loop(), asyncio.Queue[int]()
    on_reading = MulticastDelegate[[i32]]()
    # The listener runs on C's thread, so it only hands the value over.
    with on_reading.add(lambda value: loop.call_soon_threadsafe(readings.put_nowait, value)):
        device.start_sensor(on_reading)
        print("readings:", [await readings.get() for _ in range(5)])
        device.stop()
    release(on_reading)


asyncio.run(main())
