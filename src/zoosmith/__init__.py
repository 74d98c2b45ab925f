"""Front doors: the command line, the dashboard and the webhook receiver."""
