"""`explain`: what is native about a class, a function, a pointer or a job."""

import itertools
from collections.abc import Iterator
from types import MethodType
from typing import Any

from pyvtable.core import admit, real_type
from pyvtable.errors import mismatch
from pyvtable.functions.function import Function, declared_by, functions_at
from pyvtable.functions.pointer import Handle, Typed
from pyvtable.jobs.job import Job
from pyvtable.structs.layout import Layout
from pyvtable.structs.struct import Struct
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.virtuals import Method
from pyvtable.types.bits import BitField


class Explanation(str):
    """Text that a prompt or a notebook shows as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def explain(thing: object, *, assembly: bool = False, ir: bool = False) -> str:
    """Describes a struct or its class, a function, a function pointer or a job: its layout, what
    its slots hold, which kernel it runs, and on request its compiled code, as assembly or in
    the compiler's own IR."""
    forms = ["ir"] * ir + ["assembly"] * assembly
    lines: list[str]
    if isinstance(thing, Job):
        lines = _job(thing, forms)
    elif isinstance(thing, Struct):
        lines = _struct(real_type(thing), admit(thing), forms)
    elif isinstance(thing, type) and issubclass(thing, Struct):
        lines = _struct(thing._pv_type, None, forms)
    else:
        function = _function_of(thing)
        lines = [_one_line(function), *_listings(function, forms)]
    return Explanation("\n".join(lines))


def _function_of(thing: Any) -> Function:
    if isinstance(thing, Handle | Typed):
        return (thing._as_pointer() if isinstance(thing, Typed) else thing)._live()
    declared = declared_by(thing.__func__ if isinstance(thing, MethodType) else thing)
    if isinstance(declared, Method):
        return declared.function
    if declared is None:
        expected = "a Struct, a Job, a function pointer, or a compiled, virtual or Library function"
        raise mismatch(expected, thing)
    signature = declared.signature()
    return declared.implement(signature, signature.result.error_value(None))


def _one_line(function: Function) -> str:
    function.refresh()
    if not function.address:
        return "NULL"
    kernel = ", with a batch kernel" if function.kernel else ""
    variadic = ", variadic" * function.is_variadic
    return f"{function.name}{function.signature}: {function.language}{variadic}{kernel}"


def _listings(holder: object, forms: list[str]) -> list[str]:
    code = getattr(holder, "code", None)
    return [line for form in forms if code for line in ("", code.listing(form))]


def _struct(kind: Any, address: int | None, forms: list[str]) -> list[str]:
    assert isinstance(kind, StructType)
    rows = list(_rows(kind.layout))
    listings: list[str] = []
    in_table: list[str] = []
    for method in kind.methods.values():
        held = _held(method, address)
        text = f"{method.slot.name}: slot -> {held if isinstance(held, str) else _one_line(held)}"
        place = method.slot.place
        if place.entry < 0:
            rows.append((place.offset, 8, text))
        else:
            in_table.append(f"{'':16}at {place.entry} in the table, {text}")
        listings += _listings(held, forms)
    rows += (
        [(kind.table.offset, 8, "\n".join([f"{kind.table.name}: table", *in_table]))]
        if kind.table
        else []
    )
    lines, end = [f"{kind.name}: {kind.size} bytes, aligned to {kind.align}", "offset  size"], 0
    for offset, size, text in [*sorted(rows, key=lambda row: row[0]), (kind.size, 0, "")]:
        lines += [f"{end:6}  {offset - end:4}  (padding)"] * (offset > end)
        lines += [f"{offset:6}  {size:4}  {text}"] * bool(text)
        end = max(end, offset + size)
    return (
        lines + [f"{'':14}{field.name}: only in Python" for field in kind.python_fields] + listings
    )


def _rows(layout: Layout, start: int = 0, indent: str = "") -> Iterator[tuple[int, int, str]]:
    for field, its in layout.native_fields():
        note = f", from bit {its.shift}" if isinstance(its, BitField) else ""
        note += ", anonymous" * field.is_anonymous
        yield start + field.offset, its.size, f"{indent}{field.name}: {its.name}{note}"
        if field.is_anonymous and isinstance(its, StructType):
            yield from _rows(its.layout, start + field.offset, f"{indent}  ")


def _held(method: Method, address: int | None) -> Function | str:
    if address is None:
        return (
            method.function
            if method.is_implemented
            else "abstract"
            if method.is_abstract
            else "NULL"
        )
    word = method.slot.place.read(address)
    return next(iter(functions_at(word)), f"C code at {word:#x}" if word else "NULL")


def _job(job: Job[Any], forms: list[str]) -> list[str]:
    plan = job._plan()
    lines = [
        f"{plan.function.name} over {plan.count:,} elements{', in parallel' * plan.is_parallel}"
    ]
    if plan.is_held_back:
        lines.append("runs on one thread, as it indexes a pointer. An Array[T] has known bounds")
    if plan.totals and plan.totals.obstacle:
        lines.append(f"accumulates on one thread, as {plan.totals.obstacle}")
    if plan.reach().extent.is_visible:
        lines.append(
            "schedule() finishes it before returning, as a NumPy view or another tool can see its "
            "memory; background=True overrides that"
        )
    else:
        lines.append("schedule() runs it in the background")
    noting = plan.totals.kernels if plan.totals and plan.is_parallel else []
    for part, noter in itertools.zip_longest(plan.parts, noting):
        callee = part.callee()
        if callee is None:
            lines.append("runs the general loop, as the slot holds no function that we know")
            continue
        kernel = callee.choose_kernel(part.shape)
        share = f" for {part.count:,} of them" * (len(plan.parts) > 1)
        lines += [
            f"calls {_one_line(callee)}{share}",
            f"runs {kernel.summary}",
            *_listings(kernel, forms),
        ]
        if noter:
            lines += [f"accumulates with {noter.summary}", *_listings(noter, forms)]
    return lines
