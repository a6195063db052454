# The network alone on two-hop questions with a given topic entity, from scripts/prepare_pathquestion.py.
# Copy attention learns to follow the relations, and the decoder to state the copied name. Score it with --method decoder.
output_dir: checkpoints/pathquestion-network
init_from: gofa-mini
method: decoder
train: [decoder]
data:
  - graph: data/pathquestion/2H/graph
    questions: data/pathquestion/2H/questions-topic.jsonl
    hops: 2
    nodes_per_hop: 300 # the whole two-hop neighbourhood
copy: {max_steps: 500}
max_steps: 16
samples_per_step: 6
warmup_steps: 2
validation_samples: 0
