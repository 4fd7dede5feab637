"""What the catalog says of items: their tokens, their content vectors, and which are alike."""
