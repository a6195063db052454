# gofa-mini and its baselines on two graphs that it has never seen: gofa eval gofa-mini configs/eval/mini.yaml
data:
  - {graph: data/cora_cane, task: node}
  - {graph: data/fb15k237, task: relation, limit: 500}
