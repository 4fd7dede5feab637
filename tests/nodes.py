"""A Ray cluster on the loopback interface, with token auth, whose nodes can be killed."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests import ROOT
from tests.forking import kill_tree
from tests.s3 import free_port, wait_for_port

STARTED = "Ray runtime started"
STORE_BYTES = 100 << 20
OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# Ray's records of itself, which nothing reads, and which every process would keep throughout.
_QUIET = {
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_debug_dump_period_milliseconds": "0",
}
# `ray start --address` would refuse to stay on 127.0.0.1, so a node starts as in `ray.cluster_utils`.
_NODE = f"""
import os, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
ports = dict(node_manager_port=0, min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=0)
sizes = dict(num_cpus=int(sys.argv[2]), num_gpus=0, object_store_memory={STORE_BYTES})
# A job's code is unpacked on each node. In one folder, that would replace the driver's working directory.
folders = dict(temp_dir=sys.argv[3], runtime_env_dir_name=f"code-{{os.getpid()}}")
node = Node(RayParams(gcs_address=sys.argv[1], include_log_monitor=False, **ports, **sizes, **folders))
print({STARTED!r}, flush=True)
signal.pause()
"""


class Nodes(ExitStack):
    """Start the head, add nodes, and give `environment` to whatever is to use them."""

    def __init__(self, python=sys.executable, **environment):
        super().__init__()
        self.python, self.ray = python, [python, "-u", "-m", "ray.scripts.scripts"]
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses
        own = {"HOME": str(self.folder), "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        own["RAY_worker_niceness"] = "0"  # or whoever polls for their progress starves them
        own["RAY_prestart_worker_first_driver"] = own["RAY_enable_worker_prestart"] = "0"  # most would stay idle
        own["RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT"] = own["RAY_DASHBOARD_STARTUP_TIMEOUT_S"] = "280"
        self.environment = os.environ | OFFLINE | _QUIET | own | environment
        self.port, self.jobs_port = free_port(), free_port()
        self.address, self.jobs_address = f"127.0.0.1:{self.port}", f"http://127.0.0.1:{self.jobs_port}"

    def start_head(self, cpus, jobs=False, gpus=0):
        options = (
            f"--head --block --port={self.port} --num-cpus={cpus} --num-gpus={gpus} "
            f"--object-store-memory={STORE_BYTES} --temp-dir={self.folder} --min-worker-port=0 --max-worker-port=0 "
            f"--include-dashboard={jobs} --dashboard-port={self.jobs_port} --dashboard-agent-listen-port={free_port()} "
            f"--no-monitor --include-log-monitor={jobs}"  # which would list a growing folder ten times a second
        )
        head = self.start([*self.ray, "start", *options.split()])
        if jobs:
            wait_for_port(head, "127.0.0.1", self.jobs_port)
        return head

    def add_node(self, cpus):
        return self.start([self.python, "-c", _NODE, self.address, str(cpus), str(self.folder)])

    def start(self, command):
        log = self.folder / f"node-{secrets.token_hex(4)}.log"
        with log.open("w") as output:
            process = psutil.Popen(command, stdout=output, stderr=output, env=self.environment, cwd=ROOT)
        self.callback(kill_tree, process)
        deadline = time.monotonic() + 300
        while STARTED not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        return process

    def submit(self, *arguments, **environment):
        """`ray job submit` of `python -m distrec ARGUMENTS`, shipping this checkout."""
        submit = [*self.ray, "job", "submit", "--address", self.jobs_address, "--working-dir", "."]
        command = [*submit, "--", self.python, "-m", "distrec", *arguments]
        return Command(command, self.folder, self.environment | environment, self)

    def drive(self, *arguments, **environment):
        """A driver that connects to the cluster itself."""
        command = [self.python, "-m", "distrec", *arguments, "--address", self.address]
        return Command(command, self.folder, self.environment | environment, self)


class Command:
    def __init__(self, command, folder, environment, ends_with):
        self.file = folder / f"output-{secrets.token_hex(4)}"
        with self.file.open("w") as output:
            self.process = psutil.Popen(
                list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, env=environment, cwd=ROOT
            )
        ends_with.callback(kill_tree, self.process)

    @property
    def output(self):
        return self.file.read_text()

    @property
    def is_running(self):
        return self.process.poll() is None

    def wait_for(self, text):
        deadline = time.monotonic() + 900
        while text not in self.output:
            assert (self.is_running and time.monotonic() < deadline) or text in self.output, self.output
            time.sleep(0.05)
        return self

    def finish(self, status=0):
        assert self.process.wait(1800) == status, self.output
        return self.output
