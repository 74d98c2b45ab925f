"""Our own Prefect server, and our ways around Prefect's client."""
