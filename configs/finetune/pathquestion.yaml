# Two-hop questions about a knowledge graph, from scripts/prepare_pathquestion.py. The retriever learns first.
output_dir: checkpoints/pathquestion
model:
  backbone: HuggingFaceTB/SmolLM2-135M-Instruct
  decoder_lora: {rank: 8}
data:
  - graph: data/pathquestion/2H/graph
    questions: data/pathquestion/2H/questions.jsonl
max_steps: 12
samples_per_step: 4
warmup_steps: 2
validation_samples: 0
