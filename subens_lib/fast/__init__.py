"""Faster routes to the results of the plain loops. Each is tested against the loop that it replaces."""
