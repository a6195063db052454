# gofa-mini's pre-training on the paper's four tasks. scripts/train_foundation.py prepares data/ and runs it.
# No source has evidence. cora_cane, fb15k237, PathQuestion and MetaQA are zero-shot sets, and must stay out of this file.
output_dir: checkpoints/mini-pretrained
model:
  backbone: HuggingFaceTB/SmolLM2-135M-Instruct
  max_length: 48
  num_summing_heads: 4
  mark_subjects: true
  num_copy_heads: 3
  copy_tokens: 200
  decoder_lora: {rank: 8, alpha: 16, modules: [q_proj, k_proj, v_proj, o_proj]}
data:
  # Completion
  - {graph: data/citeseer, task: completion, weight: 5, hops: 2, nodes_per_hop: 4, max_kept_words: 0}
  - {graph: data/wiki_passages, task: completion, weight: 1, hops: 1, nodes_per_hop: 3, max_kept_words: 32}
  # Structure. The generated worlds add many edge texts, and the one-hop subgraphs higher counts.
  - {graph: data/citeseer, task: {shortest_path: 3, common_neighbours: 1}, weight: 3}
  - {graph: data/citeseer, task: {shortest_path: 1, common_neighbours: 3}, weight: 1, hops: 1, nodes_per_hop: 12, name: dense}
  - {graph: "generated:worlds", graph_options: {count: 66}, task: {shortest_path: 2, common_neighbours: 2}, weight: 3, name: worlds}
  # Retrieval
  - {graph: data/citeseer, task: [retrieve_content, retrieve_id], weight: 2, max_quoted_words: 32}
  - {graph: data/wiki_passages, task: [retrieve_content, retrieve_id], weight: 1, nodes_per_hop: 3, name: passages}
  - {graph: "generated:worlds", graph_options: {count: 66}, task: [retrieve_content, retrieve_id], weight: 1, name: worlds}
  # Question answering
  - {graph: "generated:dialogues", task: chat, weight: 1, name: dialogues}
copy: {max_steps: 600}
max_steps: 140
samples_per_step: 6
loss_per: answer
learning_rate: 1e-3
warmup_steps: 8
final_rate_fraction: 0.3
save_every: 20
validation_samples: 0
