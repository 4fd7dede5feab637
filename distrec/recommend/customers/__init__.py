"""Lists for known customers: counted and learned candidates, and each one's chance of being bought."""
