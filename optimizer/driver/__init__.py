"""The order of the passes, and running them until the result is verified."""
