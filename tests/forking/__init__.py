"""A stand-in for `python` whose programs start with torch, Ray, distrec and the like already imported.

A job on Ray is some twenty processes, and their imports are nearly all of a small job's time. The stand-in (client.py)
hands its arguments, environment and streams to a server (server.py), which forks to run the program. It then passes
signals on, and ends as the fork does. A fork's `sys.executable` is the stand-in, so all that Ray starts is forked too.

Use the real Python to test imports, hash seeds, limits on memory, or what a command leaves running.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests import ROOT

HERE = Path(__file__).parent
_forks = []  # folders that have a file for each stand-in, with its fork's process id


@contextmanager
def forking_python(read_at_import):
    """The stand-in's path. It takes `-u`, and then `-m MODULE`, `-c CODE` or a script.

    A variable that a library reads when it is imported has its present value in every fork, or else the given one.
    """
    # Ray's agents would leave on finding that their parent is not the raylet.
    os.environ["RAY_enable_pipe_based_agent_to_parent_health_check"] = "1"  # noqa: SIM112
    with tempfile.TemporaryDirectory() as scratch, socket.socket(socket.AF_UNIX) as listener:
        python = Path(scratch, "python")
        python.write_text(f"#!{Path(sys.executable).resolve()} -IS\n{(HERE / 'client.py').read_text()}")
        python.chmod(0o700)
        listener.bind(f"{scratch}/socket")
        listener.listen()
        environment = os.environ | read_at_import | {"OMP_NUM_THREADS": "1"}  # threads do not survive a fork
        command = [sys.executable, "-u", "-m", "tests.forking.server", python, str(listener.fileno())]
        server = psutil.Popen(command, env=environment, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], cwd=ROOT)
        listener.close()
        _forks.append(Path(scratch))
        try:
            yield str(python)
        finally:
            kill_tree(server)
            server.stdin.close()


def program_of(process):
    """A stand-in's fork, or any other process itself."""
    for folder in _forks:
        with suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):
            return psutil.Process(int((folder / str(process.pid)).read_text()))
    return process


def descendants(process):
    """Forks count as the children of their stand-ins."""
    children = defaultdict(list)
    for pid, parent in psutil._ppid_map().items():  # many times quicker than asking each process
        children[parent].append(pid)
    found = [process]
    for member in found:
        for pid in children[member.pid]:
            with suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(pid))
        found += [fork for fork in [program_of(member)] if fork is not member]
    return found[1:]


def kill_tree(process):
    """As when its machine is lost."""
    with suppress(psutil.NoSuchProcess):
        for member in [process, *descendants(process)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait(30)
