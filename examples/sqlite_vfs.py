"""A SQLite VFS that scrambles the bytes of its files, and forwards all else to the system's."""

import pyvtable as pv

c = pv.bind_header("sqlite3.h", "libsqlite3.so.0")
pv.amend(c.sqlite3_io_methods, "xClose", destructor=True)
pv.amend(c.sqlite3_vfs, "xOpen.zName", type=pv.VoidPtr)  # the system's VFS keeps this very pointer
KEY = bytes(-byte % 256 for byte in range(256))  # it undoes itself, and leaves zeros alone


class File(c.sqlite3_file):
    real: pv.Ref[c.sqlite3_file] = pv.field(forward=True)
    pMethods = pv.field(table=c.sqlite3_io_methods)
    iVersion = 2  # with 1 there is no WAL, and with 3 mapped reads would go round xRead

    def xRead(self, out: int, size: int, at: int) -> int:
        status = self.real.pMethods.xRead(self.real, out, size, at)
        pv.Array.at(pv.u8, out, size)[:] = pv.bytes_at(out, size).translate(KEY)
        return status

    def xWrite(self, src: int, size: int, at: int) -> int:
        return self.real.pMethods.xWrite(self.real, pv.bytes_at(src, size).translate(KEY), size, at)


class Scrambling(c.sqlite3_vfs):
    real: pv.Ref[c.sqlite3_vfs] = pv.field(forward=True)

    def xOpen(self, name: int, file: c.sqlite3_file, flags: int, out_flags: object) -> int:
        real = c.sqlite3_file.at(bytearray(self.real.szOsFile))
        if (status := self.real.xOpen(self.real, name, real, flags, out_flags)) == c.SQLITE_OK:
            pv.emplace(pv.addressof(file), File(real))
        return status


system = c.sqlite3_vfs_find(None)
vfs = Scrambling(system, iVersion=1, szOsFile=pv.sizeof(File), mxPathname=512, zName="scrambling")
c.sqlite3_vfs_register(pv.give(vfs), True)
c.sqlite3_open("scrambled.db", db := pv.Ptr[pv.Ptr[c.sqlite3]]())
c.sqlite3_exec(db.value, "CREATE TABLE t(a); INSERT INTO t VALUES (1), (20)", None, None, None)
