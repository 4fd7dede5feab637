"""From queries to lists: the one pipeline, its configurations and rules, and a trained model's files."""
