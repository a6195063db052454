# Pre-training on SmolLM2-135M with CiteSeer and a chat log, sized for a CPU. docs/results.md says how to prepare data/.
# On a GPU, raise max_steps and samples_per_step.
output_dir: checkpoints/smollm2
model:
  backbone: HuggingFaceTB/SmolLM2-135M-Instruct
  max_length: 64
  num_copy_heads: 0 # the paper's architecture; pretrain/mini has copy attention
  decoder_lora: {rank: 8} # a backbone this small learns the answers' formats slowly without one
data:
  - {graph: data/citeseer, task: {completion: 3, shortest_path: 1, common_neighbours: 1}, weight: 8}
  - {graph: data/citeseer, task: [retrieve_content, retrieve_id], weight: 2, max_quoted_words: 24}
  - {graph: data/chat, task: chat, weight: 0.5, max_question_characters: 1000}
max_steps: 120
samples_per_step: 4
warmup_steps: 5
validate_every: 0
validation_samples: 24
validate_at_start: false
