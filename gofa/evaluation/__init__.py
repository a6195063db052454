"""Scoring a model on samples: validation during training, and the reports of `gofa eval`."""
