"""Readers of the formats that users bring."""
