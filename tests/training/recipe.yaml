# The tests' default recipe. Its tasks are validated by their loss, since generating answers would triple a run's time.
model: {backbone: "random:tiny", num_memory_tokens: 4, num_graph_layers: 2, max_length: 24, num_copy_heads: 0}
data:
  - {graph: "generated:citations", task: {completion: 2}, weight: 2, hops: 2, nodes_per_hop: 2}
  - {graph: "generated:facts", task: link_generation, hops: 1, nodes_per_hop: 2}
samples_per_step: 4
learning_rate: 3e-3
dtype: float32
