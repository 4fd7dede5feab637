"""Whether every node has the driver's code and libraries."""

from distrec.runtime.errors import ClusterError
from distrec.workflows.doctor import installed
from distrec.workflows.doctor.on_ray import Agents, by_fault

_CURE = "Install the driver's versions on every node."


def check_versions(nodes: Agents) -> str:
    nodes.send_source_of(installed)
    own = installed.installed()
    faults = {
        node: ", ".join(f"{name} is {theirs[name]}, not {own[name]}" for name in own if theirs[name] != own[name])
        for node, theirs in nodes.run(installed.installed, _CURE).items()
    }
    if any(faults.values()):
        raise ClusterError(f"{by_fault(faults)}. {_CURE}")
    shown = ", ".join(f"{name} {own[name]}" for name in ("Python", "distrec", "ray", "torch", "faiss"))
    return f"the same on the driver and {len(nodes)} node{'s' * (len(nodes) > 1)}: {shown}"
