"""Where work runs: on a private Ray, or on a cluster whose nodes may come and go."""

from distrec._cluster.cluster import Cluster
from distrec._cluster.settings import ClusterSettings, Workers

__all__ = ["Cluster", "ClusterSettings", "Workers"]
