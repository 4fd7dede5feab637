"""Events that came after a log was exported."""
