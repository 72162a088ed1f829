"""Finds where a network can be cut, cuts it into a trunk and a head, initialises new heads and counts FLOPs."""
