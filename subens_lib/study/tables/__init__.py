"""Tidy tables from the members' stored outputs. They hold every (method, M), so that plots compute nothing."""
