"""Turns a user's arrays, loaders, tables and image folders into checked tensors."""
