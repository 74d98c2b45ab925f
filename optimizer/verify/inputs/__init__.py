"""Inputs to verify on, derived from what the graph says of their sizes and values."""
