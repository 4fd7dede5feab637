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
import traceback
import weakref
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
    pydantic.v1 torch._dynamo pandas matplotlib.style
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
    for finalizer in list(weakref.finalize._registry):  # or every fork would undo these imports at its end
        finalizer.atexit = False
    gc.freeze()
    gc.enable()


def serve(python, listener):
    """Each program's life is linked to its client's."""
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker.fileno())
    forks = {}  # by client
    while sys.stdin not in (ready := select.select([sys.stdin, listener, woken, *forks], [], [])[0]):  # until tests end
        for client in forks.keys() & ready:
            number = b""
            with suppress(OSError):
                number = client.recv(1)
            os.kill(forks[client][0], number[0] if number else signal.SIGKILL)
        if woken in ready:
            woken.recv(4096)
            report_ends(forks)
        if listener in ready:
            client = listener.accept()[0]
            with suppress(EOFError, OSError):  # it was killed at once
                forks[client] = start(python, client, [listener, woken, waker, *forks])


def start(python, client, others):
    size, descriptors, *_ = socket.recv_fds(client, 8, 4)
    client_id, *request = marshal.loads(client.recv(int.from_bytes(size), socket.MSG_WAITALL))
    note = Path(python).with_name(str(client_id))
    if (fork := os.fork()) == 0:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for each in (client, *others):
                each.close()
            note.write_text(str(os.getpid()))
            become(python, descriptors, *request)
        finally:
            os._exit(1)
    for descriptor in descriptors:
        os.close(descriptor)
    return fork, note


def report_ends(forks):
    for client, (fork, note) in list(forks.items()):
        ended, status = os.waitpid(fork, os.WNOHANG)
        if ended:
            del forks[client]
            note.unlink(missing_ok=True)
            with client, suppress(OSError):
                client.send(b"%d" % os.waitstatus_to_exitcode(status))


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
