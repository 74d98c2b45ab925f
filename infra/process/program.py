"""Whose process this is."""

is_ours = False
"""True in the `zoosmith` command, which need not put back what it changes in its process, as a library has to."""
