# Every pre-training task on an untrained backbone and made-up graphs: offline, in seconds. It only tries the pipeline.
output_dir: checkpoints/tiny
model:
  backbone: random:tiny
  num_memory_tokens: 4
  num_graph_layers: 2
  max_length: 64
  num_copy_heads: 0
data:
  - graph: generated:citations
    task: {completion: 2, shortest_path: 1, common_neighbours: 1}
    weight: 3
    hops: 2
    nodes_per_hop: 3
  - {graph: "generated:citations", task: [retrieve_content, retrieve_id], hops: 2, nodes_per_hop: 3}
  - {graph: "generated:facts", task: link_generation, hops: 2, nodes_per_hop: 3}
  - {graph: "generated:chat", task: chat}
max_steps: 20
samples_per_step: 4
learning_rate: 3e-3
dtype: float32
save_every: 10
validation_samples: 4
