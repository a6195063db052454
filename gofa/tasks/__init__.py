"""Task definitions, their registry, and the samplers and mixtures that turn a graph and a seed into samples."""
