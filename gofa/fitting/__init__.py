"""`gofa fit`: from a graph to a tuned and evaluated model, within a time."""
