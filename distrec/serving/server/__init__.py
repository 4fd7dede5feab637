"""Lists over HTTP, for baskets that are known only at checkout."""
