# gofa-mini's instruction tuning. scripts/train_foundation.py prepares data/ and runs it.
# Evidence here is the text around a question's node, which does not depend on the answer.
# cora_cane, fb15k237, PathQuestion and MetaQA are zero-shot sets, and must stay out of this file.
output_dir: checkpoints/mini-tuned
init_from: checkpoints/mini-pretrained
data:
  - {graph: data/wiki_passages, task: text_questions, weight: 3, hops: 1, nodes_per_hop: 1}
  - {graph: data/citeseer, task: neighbour_summary, weight: 2, hops: 1, nodes_per_hop: 3, options: {noun: paper}}
  - {graph: data/citeseer, task: class_name, weight: 3, evidence: true, hops: 1, nodes_per_hop: 2, options: {noun: paper}}
  - {graph: data/citeseer, task: class_name, weight: 2, hops: 1, nodes_per_hop: 3, options: {noun: paper}, name: memory}
  - {graph: "generated:dialogues", graph_options: {seed: 1}, task: chat, weight: 1, name: dialogues}
  - {graph: data/chat, task: chat, weight: 0.2, max_question_characters: 1000}
  # The pre-training tasks are replayed. `gofa eval` takes its default settings from the last source of each task.
  - {graph: "generated:worlds", graph_options: {count: 66, seed: 1}, task: {shortest_path: 2, common_neighbours: 2}, weight: 3, name: worlds}
  - {graph: data/citeseer, task: {shortest_path: 3, common_neighbours: 2}, weight: 3}
  - {graph: data/citeseer, task: [retrieve_content, retrieve_id], weight: 2, max_quoted_words: 32}
  - {graph: data/citeseer, task: completion, weight: 3, hops: 2, nodes_per_hop: 4, max_kept_words: 0}
copy: {max_steps: 300, learning_rate: 2e-3}
max_steps: 70
samples_per_step: 8
loss_per: answer
learning_rate: 5e-4
warmup_steps: 4
final_rate_fraction: 0.02
save_every: 20
validation_samples: 0
