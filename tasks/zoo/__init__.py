"""What a run of a zoo covers, and which results it owns. Nothing here imports Prefect."""
