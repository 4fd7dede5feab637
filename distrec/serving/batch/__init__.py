"""Lists for many queries at once, on Ray Data."""
