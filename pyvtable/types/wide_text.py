"""`WStr`: text as `wchar_t`."""

import os
from typing import Any

from pyvtable.errors import mismatch
from pyvtable.system import WCHAR_CODE
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import Text
from pyvtable.types.pointers import Word
from pyvtable.types.scalars import Integer
from pyvtable.types.specs import readers

WCHAR = Integer("c_wchar", WCHAR_CODE)


class WideText(Text):
    spec = ("WStr",)

    def __init__(self, *, is_optional: bool) -> None:
        self.is_optional = is_optional
        name = "WStr | None" if is_optional else "WStr"
        Word.__init__(self, "text", name, "wchar_t*", optional=is_optional, length=WCHAR.size)

    def as_optional(self) -> NativeType:
        return WideText(is_optional=True)

    def coerce(self, value: Any, is_stored: bool) -> object:
        if value is None:
            raise mismatch(self.name, value, "Annotate it `WStr | None` if it may be NULL.")
        raise not_wide_text(value)


def not_wide_text(value: object) -> Exception:
    if not isinstance(os.fspath(value) if isinstance(value, os.PathLike) else value, str):
        return mismatch("text (WStr)", value, "Use str(), or decode it.")
    return ValueError("C would cut this text at its NUL character. Use Array[c_wchar].")


WSTR = WideText(is_optional=False)

readers["WStr"] = lambda: WSTR
