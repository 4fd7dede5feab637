"""A real `distrec serve` on a free local port."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests import ROOT

_STOP_SECONDS = 120


@contextmanager
def running_server(*arguments, python=sys.executable, **environment):
    """Its process, once it answers, and its port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [python, "-m", "distrec", "serve", *map(str, arguments), "--port", str(port)]
    process = psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=ROOT, env=os.environ | environment
    )
    try:
        output = ""
        while f"http://127.0.0.1:{port}/recommend" not in output:
            line = process.stdout.readline()
            assert line, output
            output += line
        yield process, port
    finally:
        if process.poll() is None:
            process.terminate()
            process.wait(_STOP_SECONDS)
