"""The feature store, and the named features that a ranker reads from it."""
