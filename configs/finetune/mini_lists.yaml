# The end of gofa-mini's tuning: its decoder alone, mostly on answers that list several paths or nodes.
# Under 5% of CiteSeer's pairs have more than one shortest path, so data/communities is a dense random graph.
output_dir: checkpoints/mini-final
init_from: checkpoints/mini-tuned
train: [decoder]
data:
  - {graph: data/communities, task: {shortest_path: 4, common_neighbours: 2}, weight: 14, max_listed_nodes: 12}
  - {graph: data/wiki_passages, task: text_questions, weight: 1, hops: 1, nodes_per_hop: 1}
  - {graph: data/citeseer, task: class_name, weight: 1, evidence: true, hops: 1, nodes_per_hop: 2, options: {noun: paper}}
  - {graph: data/citeseer, task: [retrieve_content, retrieve_id], weight: 1, max_quoted_words: 32}
  - {graph: data/citeseer, task: completion, weight: 1, hops: 2, nodes_per_hop: 4, max_kept_words: 0}
  - {graph: data/citeseer, task: {shortest_path: 2, common_neighbours: 2}, weight: 2, max_listed_nodes: 14}
max_steps: 48
samples_per_step: 3
loss_per: answer
learning_rate: 5e-4
warmup_steps: 3
final_rate_fraction: 0.02
validation_samples: 0
