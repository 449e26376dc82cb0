"""A small language, run by walking its tree."""

from dataclasses import dataclass


@dataclass(eq=False)
class Scope:
    values: list[float]


@dataclass(eq=False)
class Expression:
    def evaluate(self, scope: Scope) -> float:
        raise NotImplementedError


@dataclass(eq=False)
class Number(Expression):
    value: float

    def evaluate(self, scope: Scope) -> float:
        return self.value


@dataclass(eq=False)
class Variable(Expression):
    slot: int

    def evaluate(self, scope: Scope) -> float:
        return scope.values[self.slot]


@dataclass(eq=False)
class Assign(Expression):
    slot: int
    value: Expression

    def evaluate(self, scope: Scope) -> float:
        scope.values[self.slot] = result = self.value.evaluate(scope)
        return result


@dataclass(eq=False)
class Binary(Expression):
    left: Expression
    right: Expression


@dataclass(eq=False)
class Add(Binary):
    def evaluate(self, scope: Scope) -> float:
        return self.left.evaluate(scope) + self.right.evaluate(scope)


@dataclass(eq=False)
class Subtract(Binary):
    def evaluate(self, scope: Scope) -> float:
        return self.left.evaluate(scope) - self.right.evaluate(scope)


@dataclass(eq=False)
class Multiply(Binary):
    def evaluate(self, scope: Scope) -> float:
        return self.left.evaluate(scope) * self.right.evaluate(scope)


@dataclass(eq=False)
class Divide(Binary):
    def evaluate(self, scope: Scope) -> float:
        return self.left.evaluate(scope) / self.right.evaluate(scope)


@dataclass(eq=False)
class Less(Binary):
    def evaluate(self, scope: Scope) -> float:
        return 1.0 if self.left.evaluate(scope) < self.right.evaluate(scope) else 0.0


@dataclass(eq=False)
class While(Binary):
    def evaluate(self, scope: Scope) -> float:
        while self.left.evaluate(scope):
            self.right.evaluate(scope)
        return 0.0


@dataclass(eq=False)
class If(Binary):
    test: Expression

    def evaluate(self, scope: Scope) -> float:
        return (self.left if self.test.evaluate(scope) else self.right).evaluate(scope)


@dataclass(eq=False)
class Block(Expression):
    steps: list[Expression]

    def evaluate(self, scope: Scope) -> float:
        result = 0.0
        for step in self.steps:
            result = step.evaluate(scope)
        return result


@dataclass(eq=False)
class Call(Expression):
    body: Expression
    arguments: list[Expression]

    def evaluate(self, scope: Scope) -> float:
        return self.body.evaluate(Scope([each.evaluate(scope) for each in self.arguments]))


def fibonacci() -> Expression:
    """`f(n) = n if n < 2 else f(n - 1) + f(n - 2)`"""
    n = Variable(0)
    body = If(n, n, Less(n, Number(2.0)))
    first, second = Subtract(n, Number(1.0)), Subtract(n, Number(2.0))
    body.right = Add(Call(body, [first]), Call(body, [second]))
    return body


def series() -> Expression:
    """`while k < n: k += 1; total += f(12) / (k * k)`"""
    n, k, total = Variable(0), Variable(1), Variable(2)
    term = Divide(Call(fibonacci(), [Number(12.0)]), Multiply(k, k))
    turn = Block([Assign(1, Add(k, Number(1.0))), Assign(2, Add(total, term))])
    return Block([While(Less(k, n), turn), total])


def simulate(terms: int) -> float:
    """The sum of the series."""
    return series().evaluate(Scope([float(terms), 0.0, 0.0]))
