"""Sparse matrix algebra, at a cost that does not grow with the catalog's width."""
