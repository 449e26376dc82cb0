import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import IS_WINDOWS, ROOT, compile_library, run_script

import pyvtable

DEMO = """\
Start:
Caster: Health=100, Mana=10
Target: Health=100, Mana=10

After fireball:
Caster: Health=100, Mana=9
Target: Health=90, Mana=10

After life steal:
Caster: Health=105, Mana=8
Target: Health=85, Mana=10

Life steal on 1,000,000 targets"""


def test_the_demo(tmp_path):
    command = Path(sys.executable).with_name("pyvtable")
    if IS_WINDOWS:
        command = Path(sysconfig.get_path("scripts"), "pyvtable.exe")
    assert subprocess.check_output([command, "demo"], cwd=tmp_path, text=True).startswith(DEMO)


def test_importing_loads_no_heavy_module():
    loaded = run_script("import sys; print(*sys.modules)").split()
    assert not {"numpy", "numba", "ctypes", "pycparser", "asyncio", "pyvtable.spells"} & set(loaded)


def test_a_first_pickle_imports_nothing_that_a_fork_could_catch_half_done():
    script = """
        import pickle, sys
        from pyvtable import Array, i32
        before = set(sys.modules)
        pickle.loads(pickle.dumps(Array(i32, 2)))
        print(*set(sys.modules) - before)
    """
    assert not run_script(script).split()


def test_the_public_header_compiles_alone_as_cpp():
    source = "#include <pyvtable.h>\nPYVTABLE_KERNEL(f, batch) { return batch->count; }"
    library = pyvtable.Library(compile_library(source, "c++", ".cpp"))

    @library.function
    def f_pyvtable_kernel(batch: pyvtable.VoidPtr) -> pyvtable.usize: ...

    assert f_pyvtable_kernel(pyvtable.Array(pyvtable.usize, [0, 7, 0, 0, 0])) == 7


@pytest.mark.parametrize("need", ["a C compiler", "libffi's headers"])
def test_the_build_names_what_the_system_lacks(need, tmp_path):
    for name in ("setup.py", "build_ffi.py"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "native", tmp_path / "native")
    (tmp_path / "ffi.h").write_text("#error no such header")
    broken = {"CC": "no-such-compiler"} if "compiler" in need else {"CFLAGS": f"-I{tmp_path}"}
    command = [sys.executable, "setup.py", "build_ext"]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | broken, capture_output=True, text=True
    )
    assert f"pyvtable needs {need}" in result.stderr
