"""What a run tells people: its summary, artifacts, events and messages."""
