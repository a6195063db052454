# The control for gofa-mini's completion: the same network, trained on as many CiteSeer completions, without neighbours.
output_dir: checkpoints/completion
model:
  backbone: HuggingFaceTB/SmolLM2-135M-Instruct
  max_length: 48
  num_summing_heads: 4
  mark_subjects: true
  copy_tokens: 200
  decoder_lora: {rank: 8, alpha: 16, modules: [q_proj, k_proj, v_proj, o_proj]}
data:
  - {graph: data/citeseer, task: completion, max_kept_words: 0, hops: 0}
copy: {max_steps: 0}
max_steps: 79
samples_per_step: 4
loss_per: answer
learning_rate: 1e-3
warmup_steps: 5
final_rate_fraction: 0.02
validation_samples: 0
