"""The recipe, the one loop, the methods, and the fast routes to the same members."""
