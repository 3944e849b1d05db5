"""Signals and closed streams, which need a process of their own."""

import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="It needs POSIX signals and a shell")

SIGNALLED_IN_A_WRITE = """
import signal, sys
from errorbar._files import INTERNAL, replacing

number = int(sys.argv.pop())

def write():
    with replacing("old", INTERNAL) as outer, replacing("new", INTERNAL):
        outer.write_text("half")
        signal.raise_signal(number)
"""
AS_A_COMMAND = """
from errorbar.__main__ import launch
from errorbar.cli.app import app

signal.signal(signal.SIGINT, signal.default_int_handler)
app.command(write)
sys.argv.append("write")
launch()
"""
INTERRUPTED_IN_AN_IMPORT = """
import signal, sys

class Finder:
    def find_spec(self, name, *_):
        if name == sys.argv[-1]:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt as error:  # As compiled extensions do.
                raise ImportError("initialization failed") from error

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
from errorbar.__main__ import launch
sys.argv[1:1] = ["run"]
launch()
"""


def python(code, argument, folder):
    words = [sys.executable, "-c", code, str(argument)]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("caller", "number", "status", "said"),
    [
        ("write()", signal.SIGTERM, -signal.SIGTERM, ""),
        (AS_A_COMMAND, signal.SIGTERM, 143, "Interrupted.\n"),
        (AS_A_COMMAND, signal.SIGINT, 130, "Interrupted.\n"),
    ],
    ids=["script", "command", "ctrl-c"],
)
def test_a_signal_in_a_write_leaves_only_the_old_file(tmp_path, caller, number, status, said):
    (tmp_path / "old").write_text("whole")
    done = python(SIGNALLED_IN_A_WRITE + caller, int(number), tmp_path)
    assert (done.returncode, done.stderr) == (status, said)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "whole"}


@pytest.mark.parametrize(("module", "status"), [("cyclopts", -signal.SIGINT), ("pandas", 130)])
def test_ctrl_c_while_a_library_loads_gives_no_traceback(tmp_path, module, status):
    done = python(INTERRUPTED_IN_AN_IMPORT, module, tmp_path)
    assert (done.returncode, done.stderr) == (status, "")


@pytest.mark.parametrize(("words", "status"), [("--help >&-", 0), ("run 2>&-", 1)])
def test_a_closed_stream_is_not_written_to(words, status):
    shell = ["/bin/sh", "-c", f'"$0" -m errorbar {words}', sys.executable]
    done = subprocess.run(shell, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (status, b"", b"")
