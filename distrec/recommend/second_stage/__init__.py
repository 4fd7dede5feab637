"""A small learned ranker over a model's best items and their co-occurrence neighbours: candidates, inputs, network."""
