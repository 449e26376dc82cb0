"""What native/python/ defines. It trusts the package, and checks only users' values."""

from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, Self, TypeVar, TypeVarTuple

_F = TypeVar("_F")
_Arguments = TypeVarTuple("_Arguments")

ffi: Any
lib: Any

def address_of(cdata: object) -> int: ...
def with_shortcut(function: _F) -> _F:
    """Has native/python/shortcuts.c answer the usual calls of the function of this name."""

def built_in_sizeof(function: _F, /) -> _F: ...
def connect(refusals: ModuleType, byte: Type, /) -> None: ...
def immortalise(thing: object, /) -> None:
    """Keeps what C threads may use while the interpreter ends, and after."""

def uninterrupted(function: Callable[[*_Arguments], _F], /, *arguments: *_Arguments) -> _F:
    """Calls it, and makes Ctrl-C wait until it returns. A second one gets through."""

def as_hook(function: _F, /) -> _F:
    """For a finalizer or the like, whose exceptions Python drops. If Ctrl-C cuts it short it is
    called again, so it must bear that, and then Ctrl-C goes to the code that runs next."""

# Types and views.

def know_annotation(annotation: object, kind: Type, /) -> None:
    """Tells the C of one whose meaning never changes, so that it need not ask."""

def known_type(annotation: object, /) -> Any:
    """The type of such an annotation or of a struct class, or else None."""

class Type:
    _viewed_at: int  # the address of its count of live views
    def _describe(self, form: str, size: int = 0, align: int = 1, **details: Any) -> None: ...
    def expect_natives(self) -> None: ...
    def may_be_pointed_to(self, is_element: bool, /) -> bool: ...
    def find(self, offset: int, wanted: Type, /) -> Any:
        """The real type of the `wanted` that lies `offset` bytes into this one, or None."""
    def new(self) -> Any:
        """The root view of zeroed memory for one value."""
    def view(self, parent: View, offset: int = 0, const: bool = False, /) -> Any:
        """The view of a value in `parent`'s memory. By offset, since another thread may move it."""
    def at(self, address: int, length: int, const: bool, source: View | None, /) -> Any:
        """The view of `length` values at any address, or of one if that is -1. Should it be a
        callback's argument, it expires with `source`."""
    def load(self, parent: View, offset: int, /) -> Any: ...
    def store(self, parent: View, offset: int, value: object, /) -> None: ...

class Field:
    _pv_cls: type
    _pv_name: str
    _pv_default: object
    _pv_factory: Callable[[], object]
    def __init__(
        self,
        kind: Type | None,
        offset: int,
        cls: type = ...,
        name: str = ...,
        where: str = ...,
        default: object = ...,
        factory: Callable[[], object] | None = None,
        overlaid: bool = False,
    ) -> None: ...

class View:
    _pv_address: int
    _pv_const: bool
    _pv_is_array: bool
    _pv_elements: tuple[Any, int, int]  # their type and count, and the bytes from one to the next
    _pv_expiry: int  # a pv_expiry
    # These are its owner's.
    _pv_root: View
    _pv_kind: int  # a pv_owner_kind
    _pv_allocation: tuple[int, int]  # its start and size
    _pv_source: Any  # the buffer that it borrows, or the object that C has moved
    _pv_attributes: dict[str, Any]
    _pv_notes: dict[str, Any]
    # The subclasses add these.
    _pv_type: Any
    @property
    def _pv_description(self) -> str: ...
    def __bytes__(self) -> bytes: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...

class Struct(View):
    def __init__(self, /, *args: object, **kwargs: object) -> None: ...

class Array(View): ...
class Cell(View): ...

class Container(View):
    """A `version` is one from `_pv_version`. Given one, a change says whether that still held."""

    @classmethod
    def _pv_empty(cls) -> Self: ...
    def _pv_version(self) -> int: ...
    def _pv_snapshot(self) -> list[Any]: ...
    def clear(self) -> None: ...
    # The subclasses add these.
    def _pv_state(self) -> tuple[Any, ...]: ...
    def _pv_fill(self, state: tuple[Any, ...]) -> None: ...
    def _pv_pairs(self, other: Any) -> Iterator[tuple[Any, Any]]: ...
    def _pv_is_like(self, other: object) -> bool: ...

class List(Container):
    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Any: ...
    def append(self, value: Any, /) -> None: ...
    def _pv_splice(
        self, start: int, stop: int, values: tuple[Any, ...], version: int = ..., /
    ) -> bool: ...
    def _pv_rewrite(
        self, version: int, length: int, positions: tuple[int, ...], values: tuple[Any, ...], /
    ) -> bool: ...

class Dict(Container):
    def __len__(self) -> int: ...
    def _pv_find(self, key: object, /) -> tuple[Any, Any] | None: ...
    def _pv_put(
        self, keys: tuple[Any, ...], values: tuple[Any, ...], version: int = ..., /
    ) -> bool: ...
    def _pv_remove(self, key: object, version: int, /) -> bool: ...
    def _pv_next(self, position: int, step: int, /) -> tuple[int, tuple[Any, Any]] | None: ...

def describe_items(items: Type, prefix: int, key_form: int, /) -> None: ...
def slots_of_set(items: set[Any] | frozenset[Any], /) -> list[Any]: ...

class PolyArray:
    _base: Any
    _version: int
    def _set_base(self, base: Type, /) -> None: ...
    def _add_arrays(self, arrays: list[Any], /) -> None: ...
    def _remove_handle(self, handle: View, /) -> None: ...
    def _remove_marked(self, marks: bytes, version: int, /) -> bool: ...
    def _run_of(self, kind: Type, /) -> Any: ...
    def _runs(self) -> list[Any]: ...
    def _roots(self, writes: bool, /) -> list[View]: ...
    def __len__(self) -> int: ...

def check(view: View, writes: bool = False, /) -> int:
    """The view's address, for a caller that touches none of its bytes yet."""

def admit(view: View, writes: bool = False, /) -> int:
    """The view's address, once its bytes may be touched: any job that uses them has finished."""

def lend(view: View, writes: bool = False, /) -> int:
    """The view's address, ready for C, which may also follow its pointers."""

def real_type(view: View, /) -> Any:
    """The most derived type that the object, or an array's element, is known to have."""

def addressof(thing: object, /) -> int:
    """The same as `lend`, for C that may keep it, and store pointers in it at any time."""

def copy_of(view: View, /) -> Any: ...
def check_element(kind: Type, /) -> None: ...
def array_of(element: Type, items: Iterable[Any], /) -> Any: ...
def slice_of(
    parent: View, element: Type, offset: int, length: int, stride: int, const: bool, /
) -> Any: ...
def pinned_to_place(view: View, /) -> Any:
    """A view that stays at this address, even when its element is replaced."""

def root_at(address: int, /) -> View | None: ...
def owner_at(address: int, extent: int, /) -> tuple[int, int, Any, int, int] | None:
    """Its start and size, its elements' type and count, and its `pv_owner_kind`."""

def layout_of(kind: Type, /) -> tuple[int, int, list[tuple[int, int, Any]]]:
    """As `pv_layout`: its size and prefix, and each pointer's offset, kind and target."""

def borrow(
    source: object, kind: Type, address: int, length: int, stride: int, const: bool, /
) -> Any:
    """The root view of memory that `source` keeps valid. A `length` of -1 is for one value."""

def start_of(buffer: memoryview, /) -> int:
    """The address of its first element."""

def strided_at(kind: Type, /, *words: Any) -> Any:
    """The view of what C passes as these words: see strided.c."""

def place(struct: View, address: int, data: bytes = ..., /) -> Any:
    """Copies a struct, or `data` for it, into C's memory, and gives the root view of the copy."""

def abandon(view: View, /) -> None:
    """Expires a struct in C's memory, which C may now free."""

def until_null(pointers: View, /) -> Any: ...
def read_at(pointer: View | int, length: int, is_text: bool, /) -> Any: ...
def is_readable(address: int, /) -> bool: ...
def word_in(view: View, offset: int, /) -> int: ...
def raw_bytes(address: int, size: int, /) -> memoryview: ...

given_buffers: dict[int, View]  # by the id of a text or a buffer: the memory that C keeps for it

# Functions.

class Signature:
    parameters: tuple[Any, ...]
    result: Any
    def __init__(self, parameters: tuple[Type, ...], result: Type, /) -> None: ...

class Function:
    name: str
    signature: Any
    address: int
    globals: tuple[View, ...]
    callable: Any
    is_bound: bool
    is_method: bool  # the text that it returns is kept for each object
    stores_no_pointers: bool
    calls_no_c: bool
    keeps_gil: bool
    takes_rows: bool
    _code: int
    def __init__(self, name: str, signature: Signature, address: int, /) -> None: ...
    def __call__(self, *arguments: object) -> Any: ...
    def _file(self, is_known: bool, /) -> None: ...
    def _make_closure(self, handler: int, context: int, error: int, target: object, /) -> int: ...

class Handle:
    _first_address: int
    _is_temporary: bool
    _is_with_c: bool
    def __new__(cls, *arguments: object, **named: object) -> Self: ...
    def __bool__(self) -> bool: ...

class Entry:
    _pv_target: Any
    _pv_names: tuple[str, ...]
    _pv_defaults: tuple[object, ...]
    _pv_positional: int
    _pv_for_class: Callable[[type], Entry]
    def __init__(
        self,
        target: Any,
        names: tuple[str, ...] = ...,
        defaults: tuple[object, ...] = ...,
        positional: int = ...,
        /,
    ) -> None: ...
    def __call__(self, *arguments: Any, **named: Any) -> Any: ...

class Code:
    def _open(self, native: int, ended: list[Any], token: object, watches: int, /) -> bytearray: ...
    def _watch(self, index: int, *details: Any) -> str: ...

def object_at(address: int, /) -> Any: ...
def set_pair(address: int, first: int, second: int, /) -> None: ...
def change_link_version() -> None: ...

class Argument:
    words: tuple[int, ...]  # one for each C parameter
    place: int  # of the value itself
    holding: Any  # a root view, a Function or None
    original: bytes | None
    def __init__(self, kind: Type, value: object, /) -> None: ...
    def hand_over(self) -> None: ...
    def check_unchanged(self) -> None: ...

class Listener:
    name: str
    identity: int
    def __init__(
        self,
        name: str,
        signature: Signature,
        is_stricter: bool,
        call: Callable[..., Any],
        first: Callable[[], object] | None,
        payload: tuple[object, ...],
        /,
    ) -> None: ...
    def set_error_value(self, word: int, /) -> None: ...
    def _call_natively(
        self,
        function: Function,
        slot: tuple[int, int],
        receiver: int,
        payload: int,
        weak: View | None,
        /,
    ) -> None: ...

class Delegate:
    _listeners: dict[int, Any]
    _execute: Any
    _execute_if_bound: Any
    _broadcast: Any
    def _open(self, signature: Signature, is_multicast: bool, /) -> int: ...
    def _add(self, listener: Listener, /) -> None: ...
    def _remove(self, identities: list[int] | None, /) -> None: ...
    def _current(self) -> tuple[Any, ...]: ...

def functions_at(address: int, /) -> list[Any]:
    """The Functions there whose signatures are vouched for, oldest first."""

def note_storable(thing: View | Function, /) -> None: ...
def get_errno() -> int: ...
def set_errno(value: int, /) -> None: ...
def get_last_error() -> int: ...
def set_last_error(value: int, /) -> None: ...
def take_failures(guard: int, /) -> list[BaseException]: ...
def latest_failure() -> BaseException | None: ...

# Jobs.

class InUse:
    def __init__(self, views: tuple[View, ...], may_link: bool, may_store: bool, /) -> None: ...
    def end(self, results: View | None, /) -> None: ...

class Extent:
    is_opaque: bool
    is_visible: bool
    def add(self, view: View, writes: bool, /) -> None: ...
    def follow(self, view: View, writes: bool, /) -> tuple[dict[int, Any], set[int]]: ...
    def include(self, other: Extent, /) -> None: ...
    def include_spans(self, other: Extent, /) -> None: ...
    def take_everything(self) -> None: ...
    def spans(self) -> list[tuple[int, int, bool]]: ...
    def meets(self, start: int, end: int, written_only: bool, /) -> bool: ...
    def is_this_threads(
        self, start: int, end: int, writes: bool, walked: tuple[tuple[int, ...], ...], /
    ) -> bool: ...
    def uses_what_is_written_by(self, other: Extent, /) -> bool: ...
    def conflicts(self, sealed_too: bool, /) -> tuple[dict[Any, bool], bool]: ...
    def file(
        self, claimant: object, task: int, makes_python_wait: bool, watches_threads: bool, /
    ) -> None: ...
    def seal(self) -> None: ...
    def keep_only_writes(self) -> list[View]: ...
    def forget(self, start: int, end: int, /) -> None: ...
    def drop(self) -> None: ...

def claimants(start: int, end: int, writes: bool, /) -> dict[Any, bool]: ...
def first_race(
    starts: list[tuple[View, bool, bool, bool, bool, bool]], /
) -> tuple[int, ...] | None: ...
def note_bound(view: View, /) -> None:
    """Says that native code may use this memory without being passed it."""

def link_version() -> int:
    """Changes when what any pointer leads to may have, or who can see it."""

def current_task() -> int:
    """The id of the job that this thread is inside, or 0."""

def snapshot_context() -> object: ...
