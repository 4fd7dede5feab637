"""From requests to lists: the search, the second stage, and a trained model's files."""
