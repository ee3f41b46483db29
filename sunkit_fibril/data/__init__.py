"""Sample observations, and simulated scenes whose answer is known."""
