"""The build backend (PEP 517) through which pip makes pyweir's wheel, with a libweir inside.

It needs only Python's own library, so it works offline, with or without build isolation, and from
the checkout's root or this folder. It writes nothing in the checkout, which may be read-only.
"""

import base64
import contextlib
import hashlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
VERSION = (CHECKOUT / "VERSION").read_text().strip()
NAME = f"pyweir-{VERSION}"
LIBRARIES = "libweir.so.1", "libweir-doctor.so"
SOURCES = "LICENSE VERSION pyproject.toml include scripts/build.mk user".split()
# pyweir calls libweir through ctypes, so one wheel serves every Python on this platform.
TAG = "py3-none-" + re.sub("[-.]", "_", sysconfig.get_platform())

METADATA = f"""\
Metadata-Version: 2.2
Name: pyweir
Version: {VERSION}
Summary: Weir's collectives for PyTorch and NumPy, summed in shared memory or in Linux's kernel
License: MIT
Requires-Python: >=3.10
Requires-Dist: numpy>=1.21
Provides-Extra: torch
Requires-Dist: torch>=1.13; extra == "torch"
""".encode()

ENTRY_POINTS = b"""\
[console_scripts]
weir = pyweir_entry.command:main

[torch.backends]
weir = pyweir_entry.backend:register
"""

LACKS = """\
pyweir: building libweir needs {what}. Install one of these ways, and try again:
    sudo apt-get install {apt}
    sudo dnf install {dnf}
    conda install -c conda-forge {conda}    # needs no root"""


def build_wheel(wheel_directory: str, config_settings: object = None,
                metadata_directory: str | None = None) -> str:
    files = {str(path.relative_to(HERE)): path.read_bytes()
             for package in ("pyweir", "pyweir_entry")
             for path in sorted((HERE / package).rglob("*"))
             if path.suffix in (".py", ".typed") or path.name == "VERSION"}
    with tempfile.TemporaryDirectory() as scratch:
        files |= {f"pyweir/{name}": path.read_bytes()
                  for name, path in _find_or_build_libraries(Path(scratch)).items()}
    return _write_wheel(wheel_directory, files)


def build_editable(wheel_directory: str, config_settings: object = None,
                   metadata_directory: str | None = None) -> str:
    """It has no libweir, since pyweir finds the checkout's build by itself."""
    return _write_wheel(wheel_directory, {"pyweir.pth": os.fsencode(HERE) + b"\n"})


def prepare_metadata_for_build_wheel(metadata_directory: str,
                                     config_settings: object = None) -> str:
    """Lets pip refuse an old Python, or find the dependencies, before anything is compiled."""
    folder = Path(metadata_directory, f"{NAME}.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_bytes(METADATA)
    return folder.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    with tarfile.open(Path(sdist_directory, f"{NAME}.tar.gz"), "w:gz", dereference=True) as archive:
        for name in SOURCES:
            archive.add(CHECKOUT / name, f"{NAME}/{name}",
                        filter=lambda entry: None if "__pycache__" in entry.name else entry)
        entry = tarfile.TarInfo(f"{NAME}/PKG-INFO")
        entry.size = len(METADATA)
        archive.addfile(entry, io.BytesIO(METADATA))
    return f"{NAME}.tar.gz"


def _write_wheel(folder: str, files: dict[str, bytes]) -> str:
    info = f"{NAME}.dist-info"
    files = files | {
        f"{info}/METADATA": METADATA, f"{info}/entry_points.txt": ENTRY_POINTS,
        f"{info}/LICENSE": (CHECKOUT / "LICENSE").read_bytes(),
        f"{info}/WHEEL": ("Wheel-Version: 1.0\nGenerator: pyweir_build\nRoot-Is-Purelib: false\n"
                          f"Tag: {TAG}\n").encode()}
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(Path(folder, f"{NAME}-{TAG}.whl"), "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16  # a regular file that all may read
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return f"{NAME}-{TAG}.whl"


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _find_or_build_libraries(scratch: Path) -> dict[str, Path]:
    """A build that no variable names is not used, since it may be older than the sources."""
    if named := os.environ.get("WEIR_LIBRARY"):
        return {LIBRARIES[0]: Path(named)}
    if build := os.environ.get("WEIR_BUILD"):
        built = {name: CHECKOUT / build / name for name in LIBRARIES}
        if all(path.exists() for path in built.values()):
            return built
    built = {name: scratch / name for name in LIBRARIES}
    # The rules ask pkg-config about much that libweir does not use, and a worker may not have it.
    make = ["make", "-C", str(CHECKOUT), "-f", "scripts/build.mk", "PKG_CONFIG=true",
            *_make_variables(scratch), f"BUILD={scratch}", f"-j{len(os.sched_getaffinity(0))}"]
    if subprocess.call([*make, *map(str, built.values())]):
        raise SystemExit("pyweir: cannot build libweir; see the messages above")
    return built


def _make_variables(scratch: Path) -> list[str]:
    """Finds a compiler and libsodium, or says how to get what is missing."""
    if sys.platform != "linux":
        raise SystemExit(f"pyweir: Weir runs only on Linux, and this is {sys.platform}")
    compiler = shlex.split(os.environ.get("CC") or ("cc" if shutil.which("cc") else "gcc"))
    given = {name: shlex.split(os.environ.get(name, ""))
             for name in ("CFLAGS", "CPPFLAGS", "LDFLAGS")}

    def builds(header: str, call: str, flags: list[str]) -> bool:
        return not subprocess.run(
            [*compiler, "-xc", "-", "-o", scratch / "trial", *sum(given.values(), []), *flags],
            input=f"#include <{header}>\nint main(void) {{ return {call}; }}\n",
            text=True, capture_output=True).returncode

    if not (shutil.which("make") and shutil.which(compiler[0]) and builds("stdlib.h", "0", [])):
        raise SystemExit(LACKS.format(what=f"make and a C compiler ({compiler[0]})",
                                      apt="make gcc libc6-dev", dnf="make gcc", conda="make gcc"))
    for headers, libraries in _places_of_libsodium():
        if builds("sodium.h", "sodium_init()", headers + libraries):
            # A user's CFLAGS are often only paths, and must not turn the optimiser off.
            values = {"CC": compiler, "CFLAGS": ["-O2", *given["CFLAGS"]],
                      "CPPFLAGS": given["CPPFLAGS"] + headers, "LIB_LIBS": libraries}
            return [f"{name}={shlex.join(words).replace('$', '$$')}"
                    for name, words in values.items()]
    raise SystemExit(LACKS.format(what="libsodium and its headers", apt="libsodium-dev",
                                  dnf="libsodium-devel", conda="libsodium"))


def _places_of_libsodium() -> Iterator[tuple[list[str], list[str]]]:
    """Flags for compiling and for linking: the system's, a conda environment's, pkg-config's."""
    def under(include: str, lib: str) -> tuple[list[str], list[str]]:
        return ["-idirafter", include], [f"-L{lib}", f"-Wl,-rpath,{lib}", "-lsodium"]

    yield [], ["-lsodium"]
    for prefix in filter(None, (sys.base_prefix, os.environ.get("CONDA_PREFIX"))):
        yield under(f"{prefix}/include", f"{prefix}/lib")
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        yield under(*(subprocess.check_output(["pkg-config", f"--variable={name}", "libsodium"],
                                              text=True, stderr=subprocess.DEVNULL).strip()
                      for name in ("includedir", "libdir")))
