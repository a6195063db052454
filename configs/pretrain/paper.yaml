# The pre-training of the GOFA paper (arXiv:2407.09709) on Mistral-7B: two shards of 925,000 graphs.
# Weights are the thousands of graphs that a shard takes from each source. docs/performance.md has memory and time.
output_dir: checkpoints/paper-pretrained
init_from: sggetao/icae # the published compressor, under six new graph layers
model: {max_length: 128}
data:
  - graph: mag240m
    weight: 500
    task: &papers {completion: 4, shortest_path: 3, common_neighbours: 3}
    hold_out_links: false # as in the paper; the model then cannot be scored on this graph's links
  - {graph: arxiv, weight: 50, task: *papers, split: all}
  - {graph: pubmed, weight: 5, task: *papers, split: all}
  - graph: wikikg90m
    weight: 100
    task: &facts {completion: 4, shortest_path: 2, common_neighbours: 2, link_generation: 2}
  - {graph: wiki_graph, weight: 80, task: *facts}
  - {graph: ultrachat200k, weight: 100, task: chat}
  - {graph: mag240m, weight: 10, task: retrieve_content, hold_out_links: false}
  - {graph: mag240m, weight: 10, task: retrieve_id, hold_out_links: false}
  - {graph: arxiv, weight: 10, task: retrieve_content, split: all}
  - {graph: arxiv, weight: 10, task: retrieve_id, split: all}
  - {graph: pubmed, weight: 5, task: retrieve_content, split: all}
  - {graph: pubmed, weight: 5, task: retrieve_id, split: all}
  - {graph: wikikg90m, weight: 10, task: retrieve_content}
  - {graph: wikikg90m, weight: 10, task: retrieve_id}
  - {graph: wiki_graph, weight: 10, task: retrieve_content}
  - {graph: wiki_graph, weight: 10, task: retrieve_id}
  - {graph: cora, name: cora, weight: 0, task: *papers}
max_steps: 28906
samples_per_step: 64
learning_rate: 3e-4
adam_epsilon: 1e-8
seed: 1
save_every: 200
validation_samples: 100
