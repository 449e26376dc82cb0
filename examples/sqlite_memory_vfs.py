"""A SQLite VFS that keeps its files in a dictionary, and a database that runs on it."""

import pyvtable as pv

c = pv.bind_header("sqlite3.h", "libsqlite3.so.0")
pv.amend(c.sqlite3_io_methods, "xClose", destructor=True)
files: dict[str, bytearray] = {}


class File(c.sqlite3_file):
    data: pv.Py[bytearray]
    pMethods = pv.field(table=c.sqlite3_io_methods)
    iVersion = 1
    xClose = xSync = xLock = xUnlock = xSectorSize = xDeviceCharacteristics = lambda *_: 0
    xFileControl = xCheckReservedLock = lambda *_: c.SQLITE_NOTFOUND

    def xRead(self, out: int, size: int, at: int) -> int:
        pv.Array.at(pv.u8, out, size)[:] = self.data[at : at + size].ljust(size, b"\0")
        return 0 if at + size <= len(self.data) else c.SQLITE_IOERR_SHORT_READ

    def xWrite(self, source: int, size: int, at: int) -> int:
        self.data += bytes(max(at - len(self.data), 0))
        self.data[at : at + size] = pv.bytes_at(source, size)
        return 0

    def xTruncate(self, size: int) -> int:
        del self.data[size:]
        return 0

    def xFileSize(self, out: pv.Ptr[pv.i64]) -> int:
        out.value = len(self.data)
        return 0


class Dictionary(c.sqlite3_vfs):
    real: pv.Ref[c.sqlite3_vfs] = pv.field(forward=True)  # for paths, clocks and randomness

    def xOpen(self, name: str, file: c.sqlite3_file, flags: int, out_flags: object) -> int:
        pv.emplace(file, File(files.setdefault(name, bytearray()) if name else bytearray()))
        return 0

    def xDelete(self, name: str, sync: int) -> int:
        return c.SQLITE_IOERR_DELETE_NOENT if files.pop(name, None) is None else 0

    def xAccess(self, name: str, flags: int, out: pv.Ptr[pv.c_int]) -> int:
        out.value = name in files
        return 0


system = c.sqlite3_vfs_find(None)
vfs = Dictionary(system, iVersion=1, szOsFile=pv.sizeof(File), mxPathname=512, zName="dictionary")
c.sqlite3_vfs_register(pv.give(vfs), True)
c.sqlite3_open("/numbers.db", db := pv.Ptr[pv.Ptr[c.sqlite3]]())
c.sqlite3_exec(db.value, "CREATE TABLE t(a); INSERT INTO t VALUES (1), (20)", None, None, None)
print({name: len(data) for name, data in files.items()})
