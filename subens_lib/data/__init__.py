"""A user's arrays, loaders, tables and image folders, as checked tensors."""
