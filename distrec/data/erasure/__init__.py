"""Customers who have been erased, and taking them out of a prepared log."""
