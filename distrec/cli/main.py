"""The program's entry and exit codes. Nothing heavy is imported until a command runs."""

import atexit
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from distrec.cli.arguments import command_line
from distrec.runtime.errors import ClusterError, GateError, InputError, TrainingError, without_credentials
from distrec.runtime.full_disk import naming_full_disk

_FAILED, _BAD_INPUT, _GATE_FAILED, _INTERRUPTED = 1, 2, 3, 130


def program() -> NoReturn:
    """`main`, with an exit that spares Python the second or two that it takes to unload torch, Numba and Ray."""
    status = main()
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the status says what was done, so it must stand
        signal.signal(stop, signal.SIG_IGN)
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    for stream in ("stdin", "stdout", "stderr"):  # in the order of their descriptors, which these then take
        if getattr(sys, stream) is None:  # some schedulers start a job with them closed
            setattr(sys, stream, os.fdopen(os.open(os.devnull, os.O_RDWR), "r" if stream == "stdin" else "w"))
    arguments = command_line().parse_args(argv)
    # `kill`, `ray job stop` and a closed terminal unwind as Ctrl-C does, so that Ray is ended and drafts are removed.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)
    try:
        if arguments.command == "submit":  # which may run where there is no room for torch
            from distrec.cli.on_ray import submit

            return submit(arguments.words, arguments.address, arguments.working_dir)
        from distrec.cli.commands import execute

        with naming_full_disk():
            execute(arguments)
    except InputError as error:
        return _fail(error, _BAD_INPUT)
    except GateError as error:
        return _fail(error, _GATE_FAILED)
    except (TrainingError, ClusterError, OSError) as error:
        return _fail(error, _FAILED)
    except KeyboardInterrupt:
        with suppress(OSError):
            _fail("Interrupted. Run the same command again to go on from the last finished step.", _INTERRUPTED)
        os._exit(_INTERRUPTED)  # all is cleaned up, and a thread still waiting inside Ray may abort a normal exit
    return 0


def _fail(message: object, status: int) -> int:
    print(without_credentials(f"distrec: {message}"), file=sys.stderr, flush=True)
    return status
