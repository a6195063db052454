"""`gofa serve`: a model and a graph behind HTTP. Only this package needs the extra `serve`."""
