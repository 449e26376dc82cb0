"""A small language, run by walking its tree."""

from pyvtable import List, Ref, Struct, compiled, f64, i64, virtual


class Scope(Struct):
    values: List[f64]


class Expression(Struct):
    @virtual
    @compiled
    def evaluate(self, scope: Scope) -> f64:
        raise NotImplementedError


class Number(Expression):
    value: f64

    @compiled
    def evaluate(self, scope: Scope) -> f64:
        return self.value


class Variable(Expression):
    slot: i64

    @compiled
    def evaluate(self, scope: Scope) -> f64:
        return scope.values[self.slot]


class Assign(Expression):
    slot: i64
    value: Ref[Expression]

    @compiled
    def evaluate(self, scope: Scope) -> f64:
        scope.values[self.slot] = result = self.value.evaluate(scope)
        return result


class Binary(Expression):
    left: Ref[Expression]
    right: Ref[Expression]


class Add(Binary):
    @compiled
    def evaluate(self, scope: Scope) -> f64:
        return self.left.evaluate(scope) + self.right.evaluate(scope)


class Subtract(Binary):
    @compiled
    def evaluate(self, scope: Scope) -> f64:
        return self.left.evaluate(scope) - self.right.evaluate(scope)


class Multiply(Binary):
    @compiled
    def evaluate(self, scope: Scope) -> f64:
        return self.left.evaluate(scope) * self.right.evaluate(scope)


class Divide(Binary):
    @compiled
    def evaluate(self, scope: Scope) -> f64:
        return self.left.evaluate(scope) / self.right.evaluate(scope)


class Less(Binary):
    @compiled
    def evaluate(self, scope: Scope) -> f64:
        return 1.0 if self.left.evaluate(scope) < self.right.evaluate(scope) else 0.0


class While(Binary):
    @compiled
    def evaluate(self, scope: Scope) -> f64:
        while self.left.evaluate(scope):
            self.right.evaluate(scope)
        return 0.0


class If(Binary):
    test: Ref[Expression]

    @compiled
    def evaluate(self, scope: Scope) -> f64:
        return (self.left if self.test.evaluate(scope) else self.right).evaluate(scope)


class Block(Expression):
    steps: List[Expression]

    @compiled
    def evaluate(self, scope: Scope) -> f64:
        result = 0.0
        for step in self.steps:
            result = step.evaluate(scope)
        return result


class Call(Expression):
    body: Ref[Expression]
    arguments: List[Expression]

    @compiled
    def evaluate(self, scope: Scope) -> f64:
        return self.body.evaluate(Scope([each.evaluate(scope) for each in self.arguments]))


@compiled
def fibonacci() -> Expression:
    """`f(n) = n if n < 2 else f(n - 1) + f(n - 2)`"""
    n = Variable(0)
    body = If(n, n, Less(n, Number(2.0)))
    first, second = Subtract(n, Number(1.0)), Subtract(n, Number(2.0))
    body.right = Add(Call(body, [first]), Call(body, [second]))
    return body


@compiled
def series() -> Expression:
    """`while k < n: k += 1; total += f(12) / (k * k)`"""
    n, k, total = Variable(0), Variable(1), Variable(2)
    term = Divide(Call(fibonacci(), [Number(12.0)]), Multiply(k, k))
    turn = Block([Assign(1, Add(k, Number(1.0))), Assign(2, Add(total, term))])
    return Block([While(Less(k, n), turn), total])


@compiled
def simulate(terms: i64) -> f64:
    """The sum of the series."""
    return series().evaluate(Scope([float(terms), 0.0, 0.0]))
