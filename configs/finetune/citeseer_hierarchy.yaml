# Supervised CiteSeer with hierarchical compression, for about the training time of citeseer.yaml.
output_dir: checkpoints/citeseer-hierarchy
model:
  backbone: HuggingFaceTB/SmolLM2-135M-Instruct
  encoder: hierarchy
  fan_outs: [5, 2]
  max_length: 48
  decoder_lora: {rank: 8}
  compressor_lora: {rank: 8}
train: [compressor, decoder]
data:
  - graph: data/citeseer
    task: node
    hops: 2
    nodes_per_hop: 8
    instruction: false
    wording: ${shipped:finetune/citeseer_wording.yml}
max_steps: 150
samples_per_step: 8
learning_rate: 5e-4
warmup_steps: 5
final_rate_fraction: 0
validation_samples: 0
