"""The outside world: settings, object storage and the database."""
