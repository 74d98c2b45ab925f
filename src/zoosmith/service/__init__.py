"""The long-running service: it starts the deployments' runs, watches over them, and serves the web."""
