"""From a memory to losses and text."""
