"""Finding the best items for queries in the scoring form."""
