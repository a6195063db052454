"""Question answering by entity linking and scored relation paths, without a language model."""
