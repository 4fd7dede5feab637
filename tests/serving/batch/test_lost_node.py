"""A machine that vanishes tells nobody, and for some seconds Ray takes its actors for merely unavailable."""

import os
import signal
import sys
import tempfile
from pathlib import Path

from distrec.runtime.cluster import Cluster, ClusterSettings
from tests.nodes import Command, Nodes

PARTS = 6


def test_the_parts_of_a_node_that_vanishes_are_done_on_another(python):
    quicker = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
    with Nodes(python, **quicker) as nodes:
        nodes.start_head(cpus=0)
        for _ in range(2):
            nodes.add_node(cpus=1)
        command = [python, "-m", __name__, nodes.address, nodes.folder / "vanished"]
        output = Command(command, nodes.folder, nodes.environment, nodes).finish()
        assert (nodes.folder / "vanished").exists() and output.splitlines()[-1] == str(list(range(PARTS)))


def start(mark, gpus):
    def work(part):
        if part == 2 and not mark.exists():
            mark.touch()
            os.kill(int(os.environ["RAY_RAYLET_PID"]), signal.SIGKILL)  # first, or it would report this process
            os._exit(1)
        return part

    return work


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile() as log, Cluster(ClusterSettings(sys.argv[1]), Path(log.name)) as cluster:
        workers = cluster.workers()
        from distrec.serving.batch.on_ray import map_parts

        parts = sorted(map_parts(start, Path(sys.argv[2]), PARTS, workers, print))
    print(parts)
