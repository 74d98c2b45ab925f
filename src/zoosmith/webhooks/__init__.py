"""Registries and buckets tell us what has changed: `routes` stores what they say, and `dispatch` starts the runs."""
