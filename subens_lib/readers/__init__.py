"""A user's files as training data."""
