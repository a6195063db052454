"""The training history of a model, and leak checks against it."""
