"""Putting a model into metres east, north and up."""
