"""Samples and what they are built from: source settings, prompts, node IDs and seeded orderings."""
