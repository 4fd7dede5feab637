"""Imports the slow libraries once, and forks for each program that a client asks for."""

import atexit
import gc
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from pkgutil import walk_packages

from tests.forking.economies import PACKAGE, economise

PRELOADED = """
    torch numpy polars pyarrow.parquet pyarrow.dataset pydantic rich.table jinja2 scipy.sparse scipy.linalg faiss
    safetensors.torch tensorboardX matplotlib.figure matplotlib.backends.backend_svg multiprocessing.spawn
    ray.scripts.scripts ray.data ray.train.torch ray.serve ray.util.queue ray.dashboard.agent
    ray.dashboard.modules.reporter.reporter_agent ray.tune optuna scipy.linalg.cython_blas threadpoolctl filelock
    pydantic.v1 torch._dynamo
"""


def preload():
    gc.disable()
    for module in PRELOADED.split():
        import_module(module)
    economise()
    import_module("numba").njit(lambda: 0)()  # it sets itself up at the first call
    for module in walk_packages(import_module("distrec").__path__, "distrec."):
        with suppress(ImportError):  # it needs an extra
            import_module(module.name.removesuffix(".__main__"))
    gc.freeze()
    gc.enable()


def serve(python, listener):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:  # which closes when the tests end
        client, _ = listener.accept()
        if os.fork() == 0:
            try:
                listener.close()
                attend(python, client)
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        client.close()


def attend(python, client):
    """Forks the program, and links its life to the client's."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    descriptors = socket.recv_fds(client, 1, 4)[1]
    messages = client.makefile("rb")
    client_id, *request = marshal.load(messages)
    note = Path(python).with_name(str(client_id))
    if (fork := os.fork()) == 0:
        note.write_text(str(os.getpid()))
        become(python, descriptors, *request)

    def pass_signals_on():
        with suppress(OSError):
            while number := messages.read(1):
                os.kill(fork, number[0])
        with suppress(OSError):
            os.kill(fork, signal.SIGKILL)

    threading.Thread(target=pass_signals_on, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    with suppress(OSError):
        note.unlink()
    with suppress(OSError):
        client.send(b"%d" % status)


def become(python, descriptors, arguments, environment, blocked):
    os.setsid()  # Ray kills a worker's whole process group
    for stream, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, stream)
    os.fchdir(descriptors[3])
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir, sys.executable = None, python
    sys.modules["ray"]._raylet.Config.initialize("")  # it reads the environment again
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    try:
        run(*arguments[arguments[0] == "-u" :])
        status = 0
    except SystemExit as end:
        status = end.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    if not isinstance(status, int):
        print(status, file=sys.stderr)
        status = 1
    atexit._run_exitfuncs()
    os._exit(status)


def run(first, *rest):
    if first == "-m":
        sys.argv = list(rest)
        search_first(str(Path.cwd()))
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv = [first, *rest[1:]]
        search_first("")
        exec(rest[0], {"__name__": "__main__"})
    else:
        sys.argv = [first, *rest]
        search_first(str(Path(first).parent))
        runpy.run_path(first, run_name="__main__")


def search_first(folder):
    """A program that would find another distrec, as a shipped job does, must import that one."""
    sys.path.insert(0, folder)
    found = PathFinder.find_spec("distrec")
    if found and found.origin and Path(found.origin).resolve().parent != PACKAGE:
        for name in [name for name in sys.modules if name.partition(".")[0] == "distrec"]:
            del sys.modules[name]


if __name__ == "__main__":
    sys.path.pop(0)  # the checkout, which a program need not find
    preload()
    serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
