"""Attention, graph aggregation and quantized products, each with a portable and a tuned implementation."""
