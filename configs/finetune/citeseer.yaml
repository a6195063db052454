# Supervised CiteSeer on SmolLM2-135M. `data.0.hops=0` is the same recipe without neighbours.
output_dir: checkpoints/citeseer
model:
  backbone: HuggingFaceTB/SmolLM2-135M-Instruct
  decoder_lora: {rank: 8}
data:
  - graph: data/citeseer
    task: node
    hops: 2
    nodes_per_hop: 8
    instruction: false
    wording: ${shipped:finetune/citeseer_wording.yml}
max_steps: 480
samples_per_step: 8
learning_rate: 3e-4
warmup_steps: 5
final_rate_fraction: 0
validation_samples: 0
