"""From texts to the memory of a node of generation."""
