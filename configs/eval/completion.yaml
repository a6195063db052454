# The test papers of eval/network without their neighbours, for the model of pretrain/completion.
method: decoder
baselines: []
data:
  - {graph: data/citeseer, task: completion, max_kept_words: 0, hops: 0, limit: 100}
