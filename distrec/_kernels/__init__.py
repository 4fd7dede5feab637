"""Compiled loops for the parts of a training step that torch runs slowly on a CPU.

Each has a plain torch twin, which runs on a GPU or where Numba is missing, and which tests hold it to.
"""
