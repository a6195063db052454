# A compressor for SmolLM2-135M, distilled from the same backbone reading the full text. Sized for a CPU.
# `graph` is a file of prose, or a prepared graph. Spans of 10 to 40 words average about 4 tokens per memory slot.
output_dir: checkpoints/smollm2-compressor
model:
  backbone: HuggingFaceTB/SmolLM2-135M-Instruct
  max_length: 64
  compressor_lora: {rank: 8, alpha: 16}
data:
  - {graph: data/prose.txt.gz, task: continuation, max_words: 40}
distill: true
max_steps: 100
samples_per_step: 8
learning_rate: 1e-3
warmup_steps: 5
validate_every: 0
validation_samples: 64
