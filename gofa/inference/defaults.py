"""Defaults shown in the CLI's help, kept apart so that it need not import torch."""

METHOD_OPTIONS = ("auto", "decoder")
DEFAULT_SURE = 1.0
DEFAULT_TOP = 10
