"""The order of the stages, their settings, the Python API and the doctor."""
