"""Machine code on disk. An entry is named by a hash of all that made it, so it cannot be stale.

It is code that we run, so only files of this user's, in a folder that nobody else can write, count.
Each opens with a checksum, and appears whole, by a rename. Any trouble only costs a compilation.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable

from pyvtable.system import CACHE_HOME, IS_WINDOWS

MOST_BYTES = 128 << 20
SHELVES = 16  # by a name's first digit: each is bounded alone, so a write never lists the whole

_CHECKSUM_SIZE = hashlib.sha256().digest_size


def remembered(
    key: str, make: Callable[[], bytes], is_fresh: Callable[[bytes], bool] = lambda code: True
) -> bytes:
    """`is_fresh` is for an entry that lists the files that it was made from."""
    name, path = hashlib.sha256(key.encode()).hexdigest(), None
    with contextlib.suppress(OSError):
        path = os.path.join(_private_folder(), name[0], name)
        with open(path, "rb") as file:
            is_ours = IS_WINDOWS or os.fstat(file.fileno()).st_uid == os.geteuid()
            checksum, code = file.read(_CHECKSUM_SIZE), file.read(MOST_BYTES // SHELVES)
        if is_ours and checksum == _checksum(name, code) and is_fresh(code):
            with contextlib.suppress(OSError):
                os.utime(path)
            return code
    code = make()
    if path is not None:
        with contextlib.suppress(OSError):
            _store(path, _checksum(name, code) + code)
    return code


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _private_folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(CACHE_HOME)
    root = os.environ.get("PYVTABLE_CACHE_DIR") or os.path.join(home, "pyvtable")
    if root.startswith("~"):
        root = os.path.expanduser(root)
    if root.startswith("~"):
        raise FileNotFoundError("this user has no home")
    if IS_WINDOWS:  # where Python cannot see who owns a file, but a user's profile is private
        profile = os.path.join(os.path.realpath(os.path.expanduser("~")), "")
        if not os.path.realpath(root).lower().startswith(profile.lower()):
            raise PermissionError(root)
        return os.path.join(root, "code")
    folder = os.path.join(root, f"code-{os.geteuid()}")
    os.makedirs(folder, 0o700, exist_ok=True)
    status = os.lstat(folder)
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(folder)
    return folder


def _store(path: str, content: bytes) -> None:
    shelf = os.path.dirname(path)
    os.makedirs(shelf, 0o700, exist_ok=True)
    draft = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
        os.replace(draft, path)
    except BaseException:  # such as a full disk, which each run would otherwise add to
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
    with os.scandir(shelf) as entries:
        newest_first = sorted(
            ((each.stat(), each.path) for each in entries), key=lambda pair: -pair[0].st_mtime
        )
    room = MOST_BYTES // SHELVES
    for status, other in newest_first:
        room -= max(status.st_size, 4096)
        if room < 0:
            os.unlink(other)
