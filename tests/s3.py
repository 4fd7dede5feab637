"""An S3 server on this machine."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from pyarrow import fs

KEY, SECRET = "dummy-key-for-tests", "dummy-secret-for-tests"
# moto's own server would look through all of its services at every request.
_S3_ALONE = """
import logging, sys
from moto.server import create_backend_app
from werkzeug import run_simple
logging.disable(logging.INFO)
run_simple(sys.argv[2], int(sys.argv[4]), create_backend_app("s3"), threaded=True)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(process, host, port):
    deadline = time.monotonic() + 180
    while True:
        with socket.socket() as probe:
            if probe.connect_ex((host, port)) == 0:
                return
        assert process.poll() is None and time.monotonic() < deadline, process.args
        time.sleep(0.1)


def s3_environment(endpoint):
    """With keys and a region given, and the metadata service off, no client asks any other address."""
    return {
        "AWS_ENDPOINT_URL": f"http://{endpoint}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def server(*arguments, host="127.0.0.1"):
    """`python ARGUMENTS --host HOST --port PORT`. The value is its `HOST:PORT`."""
    port = free_port()
    command = [sys.executable, *arguments, "--host", host, "--port", str(port)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for_port(process, host, port)
        yield f"{host}:{port}"
    finally:
        process.kill()
        process.wait()


def s3_server(host="127.0.0.1"):
    return server("-c", _S3_ALONE, host=host)


def new_bucket(endpoint):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    name = f"bucket-{secrets.token_hex(4)}"
    fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region="us-east-1",
        scheme="http",
        endpoint_override=endpoint,
        allow_bucket_creation=True,
    ).create_dir(name)
    return name
