"""The history of runs in SQL, and the regressions that it shows."""
