"""An exception, as native code is told of it."""

import os
import traceback
from typing import Self

from pyvtable.structs.struct import Struct
from pyvtable.types.annotations import CStr, c_int


class ErrorInfo(Struct, c_name="pyvtable_error"):
    """What a compiled `on_error` hook gets, and the host of an exported library can fetch: the name
    of the exception's class, its message, and where it was raised."""

    type: CStr
    message: CStr
    file: CStr
    function: CStr
    line: c_int

    @classmethod
    def _pv_of(cls, error: BaseException) -> Self:
        texts, line = [error.__class__.__name__, str(error), "", ""], 0
        for frame, line in traceback.walk_tb(error.__traceback__):  # noqa: B007 - the last
            texts[2:] = os.path.basename(frame.f_code.co_filename), frame.f_code.co_qualname
        name, message, file, function = map(c_text, texts)
        return cls(name, message, file, function, line)


def c_text(text: str) -> str:
    """With escapes for what a `const char *` cannot hold."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
