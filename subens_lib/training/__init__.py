"""Trains members: the recipe, the training loop, the methods, and faster ways to train the same members."""
