"""`check_header`: our declarations against a library's real header."""

import enum
from collections.abc import Iterable
from typing import Any

from pyvtable.errors import mismatch
from pyvtable.functions.function import declared_by
from pyvtable.header.request import Definitions, Paths, request_for
from pyvtable.lazy import building
from pyvtable.structs.cpp import CppInterface
from pyvtable.structs.struct import StructMeta


def check_header(
    header: Paths,
    *declarations: object,
    include_dirs: Paths = (),
    defines: Definitions = (),
    first: Paths = (),
    pkg_config: str | Iterable[str] = (),
    cpp: bool | None = None,
    prefix: bool = False,
) -> None:
    """Compares Struct classes, enums and `Library` functions with a header, by name.

    Raises `LayoutError` or `SignatureError` for the first field, slot, value or signature that
    differs. With `prefix`, the header's structs may go on past ours, as later versions' often do.
    The other options are `bind_header`'s.
    """
    subjects: list[Any] = [declared_by(each) or each for each in declarations]
    for each in subjects:
        if not isinstance(each, StructMeta | enum.EnumMeta) and not hasattr(each, "symbol"):
            raise mismatch("a Struct class, an enum or a Library function", each)
    if any(isinstance(each, type) and issubclass(each, CppInterface) for each in subjects):
        cpp = True
    with building:  # as in `bind_header`
        from pyvtable.header.comparison import Comparison
        from pyvtable.header.reader import read

        request = request_for(header, include_dirs, defines, first, pkg_config, cpp)
        comparison = Comparison(read(request, everything=True), prefix)
    for each in subjects:
        if isinstance(each, StructMeta):
            comparison.check_class(vars(each)["_pv_type"])
        elif isinstance(each, enum.EnumMeta):
            comparison.check_enum(each)
        else:
            comparison.check_function(each)
