"""Checks of a Ray cluster. Each returns a few words on what it found, or raises ClusterError with the cure."""
