"""Tokens and index plans into losses, scores and text. It knows no graph, file or Hub."""
