"""The "weir" that pip installs. It has the workers' doctor, and gives way to the whole command.

A Python environment usually comes first on PATH, where this would hide the whole command.
"""

import contextlib
import os
import signal
import sys

# "make install" puts a second name here, in case pip has replaced the one in bin.
_ADMINISTRATORS_FOLDERS = ["/usr/local/sbin", "/usr/sbin"]
# Other things may be named weir too, such as a version manager's shim, which would lead back here.
_PROGRAM_START, _PROGRAM_TEXT = b"\x7fELF", b"WEIR_PIN_DIR"


def main() -> int:
    # Python ignores these two, and another program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    if whole := _find_whole_command():
        os.execv(whole, [whole, *sys.argv[1:]])
    # The doctor waits in C, where Python's handler would not run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from pyweir import doctor

    return doctor.main(sys.argv[1:])


def _find_whole_command() -> str | None:
    for folder in os.get_exec_path() + _ADMINISTRATORS_FOLDERS:
        path = os.path.join(folder, "weir")
        if os.path.isfile(path) and os.access(path, os.X_OK):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                is_program = file.read(len(_PROGRAM_START)) == _PROGRAM_START
                if is_program and _PROGRAM_TEXT in file.read():
                    return path
    return None
