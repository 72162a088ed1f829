"""Helpers that the whole library uses: argument checks, devices, seeds, checked files and timing."""
