"""`forget`: erasing customers from runs, stores and wherever their lists went."""
