"""Converts a relational database into a property graph."""
