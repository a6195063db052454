"""The built-in tasks. `gofa.tasks.registry` maps their names to these functions."""
