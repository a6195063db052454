"""Generators of synthetic graphs, dialogues and questions."""
