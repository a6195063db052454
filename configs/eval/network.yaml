# The network alone on the pre-training tasks, with each part of the graph stage removed in turn:
#   gofa eval gofa-mini eval/network
method: decoder
baselines: [no-copy, no-graph-layers]
max_new_tokens: 80
data:
  - {graph: data/cora_cane, task: shortest_path, limit: 80, max_listed_nodes: 14}
  - {graph: data/cora_cane, task: common_neighbours, limit: 80, max_listed_nodes: 14}
  - {graph: data/cora_cane, task: retrieve_id, limit: 40}
  - {graph: data/cora_cane, task: retrieve_content, limit: 40}
  - {graph: data/citeseer, task: completion, limit: 100}
