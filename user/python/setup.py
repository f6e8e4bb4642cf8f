"""Puts a copy of libweir in the package, so that an installed pyweir needs no checkout."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

CHECKOUT = Path(__file__).resolve().parents[2]
SONAME = "libweir.so.1"


def built_library(scratch: Path) -> Path:
    """The checkout's own, or else one built in scratch, since the checkout may be read-only."""
    if named := os.environ.get("WEIR_LIBRARY"):
        return Path(named)
    if (built := CHECKOUT / (os.environ.get("WEIR_BUILD") or "build") / SONAME).exists():
        return built
    make = ["make", "-C", str(CHECKOUT), "-f", "scripts/build.mk", f"BUILD={scratch}",
            f"-j{len(os.sched_getaffinity(0))}", str(scratch / SONAME)]
    if not shutil.which("make") or subprocess.call(make):
        raise SystemExit("pyweir: cannot build libweir, which needs make, a C compiler, pkg-config "
                         "and libsodium's headers (on Debian: apt-get install make gcc libc6-dev "
                         f"pkg-config libsodium-dev); or point WEIR_LIBRARY at a {SONAME}")
    return scratch / SONAME


class BuildWithLibrary(build_py):
    def run(self) -> None:
        super().run()
        # An editable install finds the checkout's build by itself.
        if not getattr(self, "editable_mode", False):
            shutil.copy(built_library(Path(scratch, "libweir")),
                        Path(self.build_lib, "pyweir", SONAME))
            shutil.copy(CHECKOUT / "LICENSE", Path(self.build_lib, "pyweir"))


# pyweir calls libweir through ctypes, so one wheel serves every Python on this platform.
WHEEL = {"plat_name": sysconfig.get_platform(), "python_tag": "py3"}

# Left in the checkout, the build's copies of the sources would go stale.
with tempfile.TemporaryDirectory() as scratch:
    setup(cmdclass={"build_py": BuildWithLibrary}, license="MIT",
          version=(CHECKOUT / "VERSION").read_text().strip(),
          options={"build": {"build_base": scratch}, "egg_info": {"egg_base": scratch},
                   "bdist_wheel": WHEEL})
