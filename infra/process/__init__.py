"""Child processes for what might crash, hang or use all memory, and locks between processes."""
