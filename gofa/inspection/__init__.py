"""`gofa inspect`: measuring what a model takes from a graph, and showing it in one HTML file."""
