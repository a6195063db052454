"""Merging additions, replacements and deletions into a prepared graph, as a new version of it."""
