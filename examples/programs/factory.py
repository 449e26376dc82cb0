"""Orders queue at machines that break down: a discrete-event simulation."""

import heapq

from dice import Dice

from pyvtable import List, Ref, Struct, compiled, f64, field, i64, virtual

MACHINES = 200
STAGES = 4


class Order(Struct):
    placed_at: f64
    stages_left: i64


class Machine(Struct):
    pace: f64
    is_busy: bool = False
    is_broken: bool = False
    waiting: List[Order] = field()


class Event(Struct):
    @virtual
    @compiled
    def happen(self, factory: "Factory") -> None:
        raise NotImplementedError


class Factory(Struct):
    dice: Dice
    now: f64 = 0.0
    serial: i64 = 0
    shipped: i64 = 0
    total_wait: f64 = 0.0
    machines: List[Machine] = field()
    agenda: List[tuple[f64, i64, Event]] = field()

    @compiled
    def after(self, mean: f64, event: Event) -> None:
        self.serial += 1
        heapq.heappush(self.agenda, (self.now + self.dice.delay(mean), self.serial, event))

    @compiled
    def route(self, order: Order) -> None:
        if order.stages_left == 0:
            self.shipped += 1
            self.total_wait += self.now - order.placed_at
            return
        machine = self.machines[self.dice.roll(len(self.machines))]
        machine.waiting.append(order)
        self.resume(machine)

    @compiled
    def resume(self, machine: Machine) -> None:
        if machine.waiting and not machine.is_busy and not machine.is_broken:
            machine.is_busy = True
            self.after(machine.pace, Finish(machine, machine.waiting.pop(0)))


class Arrival(Event):
    @compiled
    def happen(self, factory: Factory) -> None:
        factory.route(Order(factory.now, STAGES))
        factory.after(1.6 * STAGES / MACHINES, Arrival())


class Finish(Event):
    machine: Ref[Machine]
    order: Ref[Order]

    @compiled
    def happen(self, factory: Factory) -> None:
        self.machine.is_busy = False
        self.order.stages_left -= 1
        factory.route(self.order)
        factory.resume(self.machine)


class Breakdown(Event):
    machine: Ref[Machine]

    @compiled
    def happen(self, factory: Factory) -> None:
        self.machine.is_broken = True
        factory.after(2.0, Repair(self.machine))


class Repair(Event):
    machine: Ref[Machine]

    @compiled
    def happen(self, factory: Factory) -> None:
        self.machine.is_broken = False
        factory.resume(self.machine)
        factory.after(30.0, Breakdown(self.machine))


@compiled
def simulate(orders: i64) -> f64:
    """The mean time from an order to its shipping."""
    factory = Factory(Dice(1))
    for _ in range(MACHINES):
        machine = Machine(0.8 + 0.4 * factory.dice.fraction())
        factory.machines.append(machine)
        factory.after(30.0, Breakdown(machine))
    factory.after(1.0, Arrival())
    while factory.shipped < orders:
        factory.now, _, event = heapq.heappop(factory.agenda)
        event.happen(factory)
    return factory.total_wait / factory.shipped
