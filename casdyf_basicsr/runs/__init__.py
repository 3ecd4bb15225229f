"""A run on disk: its files, its lock, stopping it and resuming it."""
