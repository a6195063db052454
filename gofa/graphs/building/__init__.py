"""Conversion of Arrow batch streams to the arrays of a prepared graph."""
