# What `gofa demo` runs: the four pre-training tasks on generated graphs, in minutes on a CPU.
# The model has no retriever and no source has evidence, so every answer comes from the network.
output_dir: checkpoints/demo
model:
  backbone: HuggingFaceTB/SmolLM2-135M-Instruct
  max_length: 24
  num_memory_tokens: 2
  copy_tokens: 48
  sentence_encoder: null
  decoder_lora: {rank: 8, modules: [q_proj, k_proj, v_proj, o_proj]}
data:
  - {graph: "generated:citations", task: completion, weight: 2, hops: 1, max_kept_words: 0}
  - {graph: "generated:citations", task: {common_neighbours: 2}, weight: 2, hops: 2, nodes_per_hop: 3}
  - {graph: "generated:citations", task: retrieve_id, weight: 1, hops: 2, nodes_per_hop: 3}
  - {graph: "generated:chat", task: chat, weight: 1}
copy: {max_steps: 100}
max_steps: 36
samples_per_step: 4
loss_per: answer
learning_rate: 1e-3
warmup_steps: 3
validation_samples: 0
