"""Readers of graph files, published data sets, and updates of a prepared graph."""
