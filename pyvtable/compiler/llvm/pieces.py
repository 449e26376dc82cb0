"""Moves fields between elements and lanes in small pieces, for processors without AVX-512.

AVX2 shuffles cheaply only within each 16 bytes, and LLVM finds poor ways to part a whole block with
it. Its masked stores are slow on AMD's processors, and narrower vectors have none.
"""

from collections.abc import Mapping, Sequence

from pyvtable.compiler.llvm.text import TRUE, Reg, Text, vector_of


def _viewed(text: Text, reg: Reg, scalar: str, lanes: int) -> Reg:
    return text.assign(scalar, f"bitcast {reg} to {vector_of(scalar, lanes)}", lanes)


def _joined(text: Text, parts: Sequence[Reg]) -> Reg:
    if len(parts) == 1:
        return parts[0]
    one, other = _joined(text, parts[: len(parts) // 2]), _joined(text, parts[len(parts) // 2 :])
    return text.shuffle(one, other, range(2 * one.lanes))


def _in_each_half(text: Text, pair: Sequence[Reg], places: Sequence[int]) -> Reg:
    """The earlier of the `places` are in the first of the pair, and the later in the second."""
    (one, other), count = pair, len(places)
    own = [place + one.lanes * (2 * at >= count) for at, place in enumerate(places)]
    return text.shuffle(
        one, other, [at + half for half in range(0, one.lanes, count) for at in own]
    )


def _load_words(text: Text, first: Reg, stride: int, offset: int, size: int, lanes: int) -> Reg:
    """A vector of the words at `offset`. Each half is read from its own elements and no others.
    Neighbouring words give the same loads and first shuffles, which LLVM then makes once."""
    scalar, count = "float" if size == 4 else "double", 16 // size
    windows, places = [], []
    for element in range(count):
        word = element * stride + offset
        start = word - offset // size % count * size
        start -= max(-((count * stride - 16 - start) // size), 0) * size
        halves = (text.offset(first, start + half * stride) for half in range(0, lanes, count))
        windows.append(_joined(text, [text.load(scalar, each, count) for each in halves]))
        places.append((word - start) // size)
    if size == 8:
        return _in_each_half(text, windows, places)
    is_odd = offset // 4 % 2
    both = [min(max(place - is_odd + step, 0), 3) for place in places for step in (0, 1)]
    low = _in_each_half(text, windows[:2], both[:4])
    high = _in_each_half(text, windows[2:], both[4:])
    return _in_each_half(text, (low, high), [is_odd, is_odd + 2] * 2)


def load_field(text: Text, first: Reg, stride: int, offset: int, size: int, lanes: int) -> Reg:
    """As integers, from elements of more than 8 bytes."""
    word = max(size, 4)
    start = min(offset - offset % word, stride - word)
    count = min(32 // word, lanes)
    parts = [
        _load_words(text, text.offset(first, element * stride), stride, start, word, count)
        for element in range(0, lanes, count)
    ]
    words = _viewed(text, _joined(text, parts), f"i{8 * word}", lanes)
    return text.resize(text.op("lshr", words, 8 * (offset - start)), 8 * size, False)


def store_field(text: Text, values: Reg, addresses: Mapping[int, Reg], mask: Reg) -> None:
    """A lane that the mask leaves out goes to a spare place, so that there is no branch."""
    spare = None if mask is TRUE else text.reserve(8)
    for lane, address in addresses.items():
        if spare:
            flag = text.assign(
                "i1", f"extractelement {text.spread(mask, values.lanes)}, i32 {lane}"
            )
            address = text.assign("ptr", f"select {flag}, {address}, {spare}, !unpredictable !{{}}")
        text.store(text.assign(values.scalar, f"extractelement {values}, i32 {lane}"), address)


def store_neighbours(text: Text, one: Reg, other: Reg, addresses: Mapping[int, Reg]) -> None:
    """Two fields of one size, with one store for each element."""
    scalar, size = ("float", 4) if one.scalar in ("float", "i32") else ("double", 8)
    one, other = (_viewed(text, each, scalar, each.lanes) for each in (one, other))
    count = 16 // size
    for turn in (0, 1):
        lanes = [lane for lane in range(one.lanes) if 2 * (lane % count) // count == turn]
        pairs = text.shuffle(one, other, [lane + side for lane in lanes for side in (0, one.lanes)])
        for at, lane in enumerate(lanes):
            if size == 4:
                words = _viewed(text, pairs, "double", len(lanes))
                pair = text.assign("double", f"extractelement {words}, i32 {at}")
            else:
                pair = text.shuffle(pairs, pairs, [2 * at, 2 * at + 1])
            text.store(pair, addresses[lane])
