"""Copy attention: the graph stage selects nodes, and the decoder reads their tokens."""
