"""Thin Prefect tasks over the optimizer and the outside world."""
