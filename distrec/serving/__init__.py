"""Lists from a trained model: for many requests at once, and over HTTP."""
