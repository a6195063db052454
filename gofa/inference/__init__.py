"""Requests, the choice of an answering method, batched prediction, and batch jobs with their writers."""
