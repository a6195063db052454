"""Baselines: cheap models that train in seconds, and the plain backbone with the graph in its prompt."""
