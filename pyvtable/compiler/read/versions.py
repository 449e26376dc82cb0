"""All that differs between versions of Python: their opcodes, and a few of their results."""

import dis
import functools
import itertools
import operator
import struct
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

SUM_IS_COMPENSATED = sys.version_info >= (3, 12)
SUM_COMPENSATES_INTEGERS = sys.version_info >= (3, 14)
# `sum` never compensates again once an integer misses its range: first an item, then their total.
SUM_ITEM_LIMIT = 1 << 8 * struct.calcsize("l") - 1
SUM_TOTAL_LIMIT = 1 << (63 if sum([2**31 - 1, 1, 0.0, 1e100, 1.0, -1e100]) else 31)
COMPLEX_IS_AS_IN_C = sys.version_info >= (3, 14)  # with a real operand, and with infinities
COMPLEX_POWER_MULTIPLIES = complex(-1) ** 230j != 0  # by exp(-x), since a patch release of 3.13
DEFAULTS, KEYWORD_DEFAULTS = 1, 2  # what an `equip` may give a new function


class Instruction(NamedTuple):
    """One step of a stack machine. lowering/instructions.py has a method for each name."""

    name: str
    argument: Any = None
    target: int | None = None  # the offset that it may jump to


class Handler(NamedTuple):
    start: int
    end: int
    target: int
    depth: int  # of the stack that it keeps
    has_position: bool  # which lies under the exception


_IGNORED = {"RESUME", "NOP", "PRECALL", "NOT_TAKEN", "EXTENDED_ARG", "COPY_FREE_VARS", "MAKE_CELL"}
_RENAMED = {
    "STORE_ATTR": "set_attribute",
    "BINARY_SUBSCR": "item",
    "STORE_SUBSCR": "set_item",
    "BUILD_SLICE": "slice",
    "BUILD_TUPLE": "tuple",
    "BUILD_LIST": "list",
    "BUILD_SET": "set",
    "BUILD_MAP": "keywords",
    "LIST_APPEND": "append",
    "LIST_EXTEND": "extend",
    "SET_ADD": "add",
    "SET_UPDATE": "update",
    "DICT_UPDATE": "update",
    "MAP_ADD": "put",
    "DELETE_SUBSCR": "delete_item",
    "LIST_TO_TUPLE": "to_tuple",
    "BUILD_STRING": "join_text",
    "TO_BOOL": "truth",
    "PUSH_NULL": "null",
    "RETURN_GENERATOR": "null",
    "POP_TOP": "pop",
    "COPY": "copy",
    "SWAP": "swap",
    "RETURN_VALUE": "give_back",
    "YIELD_VALUE": "produce",
    "RAISE_VARARGS": "throw",
    "RERAISE": "throw_again",
    "PUSH_EXC_INFO": "begin_handling",
    "POP_EXCEPT": "end_handling",
    "CHECK_EXC_MATCH": "matches",
    "MATCH_CLASS": "match_class",
    "MATCH_SEQUENCE": "match_sequence",
    "GET_LEN": "length",
    "LOAD_DEREF": "load",
    "STORE_DEREF": "store",
    "DELETE_FAST": "delete",
    "DELETE_DEREF": "delete",
    "LOAD_CONST": "constant",
    "LOAD_SMALL_INT": "constant",
}
_UNARY = {
    "UNARY_NEGATIVE": operator.neg,
    "UNARY_POSITIVE": operator.pos,
    "UNARY_INVERT": operator.invert,
    "UNARY_NOT": operator.not_,
}
_SYMBOLS = "+ - * / // % ** << >> & | ^ @ < <= > >= == !="
_NAMES = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor matmul lt le gt ge eq ne"
_BINARY = {
    symbol: getattr(operator, name)
    for symbol, name in zip(_SYMBOLS.split(), _NAMES.split(), strict=True)
}
_CONVERSIONS = (None, str, repr, ascii)
_NO_WITH = "`with` does not compile. Use `try` and `finally`."
_REFUSED = {
    "BEFORE_WITH": _NO_WITH,
    "LOAD_SPECIAL": _NO_WITH,
    "DICT_MERGE": "`**` in a call does not compile. Name each argument.",
    "MATCH_MAPPING": "a mapping pattern does not compile. Use `in` and `get`.",
    "CHECK_EG_MATCH": "`except*` does not compile. Catch the group, or use it in Python.",
    "STORE_GLOBAL": "compiled code cannot rebind a global. Keep this in a struct's field.",
    "IMPORT_NAME": "`import` does not compile. Move it to the top of the module.",
}


def handlers_of(code: CodeType) -> list[Handler]:
    """Without those that only put back a comprehension's variables as the function ends."""
    handlers = [Handler(*entry) for entry in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]

    def catches(handler: Handler) -> bool:
        if dis.opname[code.co_code[handler.target]] != "SWAP":
            return True
        return any(each.start <= handler.target < each.end and catches(each) for each in handlers)

    return list(filter(catches, handlers))


def instructions_of(code: CodeType) -> Iterator[tuple[int, int, list[Instruction]]]:
    """The offset, line and meaning of each opcode."""
    line, has_names = code.co_firstlineno, False
    for each, following in itertools.pairwise([*dis.get_instructions(code), None]):
        assert each is not None
        line = (each.positions and each.positions.lineno) or line
        if each.opname == "KW_NAMES":
            meaning, has_names = [Instruction("constant", code.co_consts[each.arg or 0])], True
        elif each.opname in ("CALL", "CALL_KW"):
            has_names |= each.opname == "CALL_KW"
            meaning, has_names = [Instruction("call", (each.arg, has_names))], False
        elif each.opname == "BUILD_SET" and following and following.opname == "CONTAINS_OP":
            meaning = [Instruction("tuple", each.arg)]  # which needs no memory
        else:
            meaning = [Instruction(*parts) for parts in _meaning(each, code)]
        yield each.offset, line, meaning


def _meaning(each: dis.Instruction, code: CodeType) -> list[tuple[Any, ...]]:
    name, value, number = each.opname.replace("_BORROW", ""), each.argval, each.arg or 0
    if name in _IGNORED:
        return []
    if name in _RENAMED:
        return [(_RENAMED[name], value)]
    if name in _UNARY:
        return [("unary", _UNARY[name])]
    if each.opcode in dis.hasjrel:
        return _jump(name, value)
    effect = dis.stack_effect(each.opcode, each.arg)
    for_a_call = [("null",)] * (number & 1)
    match name:
        case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_CLOSURE":
            return [_fast("load", value, code)]
        case "STORE_FAST" | "LOAD_FAST_AND_CLEAR":
            return [_fast("store" if name == "STORE_FAST" else "set_aside", value, code)]
        case "LOAD_FAST_LOAD_FAST":
            return [_fast("load", value[0], code), _fast("load", value[1], code)]
        case "STORE_FAST_LOAD_FAST":
            return [_fast("store", value[0], code), _fast("load", value[1], code)]
        case "STORE_FAST_STORE_FAST":
            return [_fast("store", value[0], code), _fast("store", value[1], code)]
        case "LOAD_GLOBAL":
            return [("load_global", value), *for_a_call][
                :: 1 if sys.version_info >= (3, 13) else -1
            ]
        case "LOAD_ATTR" | "LOAD_METHOD":
            return [("attribute", value), *[("null",)] * effect]
        case "LOAD_SUPER_ATTR":
            return [("inherited", value), *for_a_call]
        case "LOAD_ASSERTION_ERROR":
            return [("constant", AssertionError)]
        case "LOAD_COMMON_CONSTANT":
            constant = vars(dis)["_common_constants"][number]
            # Seeing `any` and its kin, Python takes an inline copy of them. We take the call.
            is_shortcut = any(constant is each for each in (any, all, tuple, list, set))
            return [("constant", NotImplemented if is_shortcut else constant)]
        case "RETURN_CONST":
            return [("constant", value), ("give_back",)]
        case "BINARY_OP" if each.argrepr == "[]":
            return [("item",)]
        case "BINARY_OP":
            return [("binary", (_BINARY[each.argrepr.rstrip("=")], each.argrepr.endswith("=")))]
        case "COMPARE_OP":
            truth = [("truth",)] * each.argrepr.startswith("bool")
            return [("binary", (_BINARY[value], False)), *truth]
        case "IS_OP":
            return [("binary", (operator.is_, False)), *[("unary", operator.not_)] * number]
        case "CONTAINS_OP":
            negation = [("unary", operator.not_)] * number
            return [("swap", 2), ("binary", (operator.contains, False)), *negation]
        case "BINARY_SLICE":
            return [("slice", 2), ("item",)]
        case "STORE_SLICE":
            return [("slice", 2), ("set_item",)]
        case "GET_ITER":
            return [("iterate",), *[("null",), ("swap", 2)] * effect]
        case "END_FOR" | "POP_ITER":
            return [("pop",)] * -effect
        case "UNPACK_SEQUENCE":
            return [("unpack", (number, None))]
        case "UNPACK_EX":
            return [("unpack", (number & 255, number >> 8))]
        case "CALL_FUNCTION_EX":
            return [("call_spread", 1 - effect)]
        case "BUILD_CONST_KEY_MAP":
            return [("named_keywords", number)]
        case "MAKE_FUNCTION":
            return [("function",), *[("equip", bit) for bit in (8, 4, 2, 1) if number & bit]]
        case "SET_FUNCTION_ATTRIBUTE":
            return [("equip", number)]
        case "FORMAT_VALUE":
            return [("format", (_CONVERSIONS[number & 3], bool(number & 4)))]
        case "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
            return [("format", (None, name == "FORMAT_WITH_SPEC"))]
        case "CONVERT_VALUE":
            return [("format", (_CONVERSIONS[number], False))]
        case "CALL_INTRINSIC_1" if each.argrepr == "INTRINSIC_UNARY_POSITIVE":
            return [("unary", operator.pos)]
        case "CALL_INTRINSIC_1" if each.argrepr == "INTRINSIC_LIST_TO_TUPLE":
            return [("to_tuple",)]
    return [
        ("refuse", _REFUSED.get(name, f"this syntax ({name}) does not compile. Do it in Python."))
    ]


@functools.lru_cache(maxsize=16)
def _hidden_cells(code: CodeType) -> dict[str, str]:
    """The cells whose places a comprehension takes for its own variables, with names for those."""
    pairs = itertools.pairwise(dis.get_instructions(code))
    set_aside = [pair for pair in pairs if pair[0].opname == "LOAD_FAST_AND_CLEAR"]
    cells = {each.argval for each, following in set_aside if following.opname == "MAKE_CELL"}
    names = {each.argval for each, _ in set_aside} & {*code.co_cellvars, *code.co_freevars}
    return {name: name if name in cells else f"{name}'" for name in names}


def _fast(how: str, name: str, code: CodeType) -> tuple[Any, ...]:
    """A cell itself is only ever passed to nested code, which finds the variable by name."""
    if name in (hidden := _hidden_cells(code)):
        return "peek" if how == "load" else how, hidden[name]
    return ("constant", None) if name in code.co_cellvars + code.co_freevars else (how, name)


def _jump(name: str, target: int) -> list[tuple[Any, ...]]:
    if name == "FOR_ITER":  # and by how much the stack grows when it runs out
        return [("advance", 1 if sys.version_info >= (3, 12) else -1, target)]
    if name.endswith("_OR_POP"):
        return [("copy", 1), ("jump_if", "TRUE" in name, target), ("pop",)]
    if name.endswith("_NONE"):
        is_none = [("constant", None), ("binary", (operator.is_, False))]
        return [*is_none, ("jump_if", "NOT" not in name, target)]
    if "_IF_" in name:
        return [("jump_if", "TRUE" in name, target)]
    if name.startswith("JUMP"):
        return [("jump", None, target)]
    return [("refuse", "`await` and `yield from` do not compile. Do it in Python.")]
