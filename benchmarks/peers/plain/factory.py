"""Orders queue at machines that break down: a discrete-event simulation."""

import heapq
from dataclasses import dataclass, field

from dice import Dice

MACHINES = 200
STAGES = 4


@dataclass(eq=False)
class Order:
    placed_at: float
    stages_left: int


@dataclass(eq=False)
class Machine:
    pace: float
    is_busy: bool = False
    is_broken: bool = False
    waiting: list[Order] = field(default_factory=list)


@dataclass(eq=False)
class Event:
    def happen(self, factory: "Factory") -> None:
        raise NotImplementedError


@dataclass(eq=False)
class Factory:
    dice: Dice
    now: float = 0.0
    serial: int = 0
    shipped: int = 0
    total_wait: float = 0.0
    machines: list[Machine] = field(default_factory=list)
    agenda: list[tuple[float, int, Event]] = field(default_factory=list)

    def after(self, mean: float, event: Event) -> None:
        self.serial += 1
        heapq.heappush(self.agenda, (self.now + self.dice.delay(mean), self.serial, event))

    def route(self, order: Order) -> None:
        if order.stages_left == 0:
            self.shipped += 1
            self.total_wait += self.now - order.placed_at
            return
        machine = self.machines[self.dice.roll(len(self.machines))]
        machine.waiting.append(order)
        self.resume(machine)

    def resume(self, machine: Machine) -> None:
        if machine.waiting and not machine.is_busy and not machine.is_broken:
            machine.is_busy = True
            self.after(machine.pace, Finish(machine, machine.waiting.pop(0)))


@dataclass(eq=False)
class Arrival(Event):
    def happen(self, factory: Factory) -> None:
        factory.route(Order(factory.now, STAGES))
        factory.after(1.6 * STAGES / MACHINES, Arrival())


@dataclass(eq=False)
class Finish(Event):
    machine: Machine
    order: Order

    def happen(self, factory: Factory) -> None:
        self.machine.is_busy = False
        self.order.stages_left -= 1
        factory.route(self.order)
        factory.resume(self.machine)


@dataclass(eq=False)
class Breakdown(Event):
    machine: Machine

    def happen(self, factory: Factory) -> None:
        self.machine.is_broken = True
        factory.after(2.0, Repair(self.machine))


@dataclass(eq=False)
class Repair(Event):
    machine: Machine

    def happen(self, factory: Factory) -> None:
        self.machine.is_broken = False
        factory.resume(self.machine)
        factory.after(30.0, Breakdown(self.machine))


def simulate(orders: int) -> float:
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
