# The zero-shot table of the GOFA paper (arXiv:2407.09709), by the paper's own protocol:
#   gofa eval WFRaain/GOFA configs/eval/paper_zero_shot.yaml
# That protocol leaves held-out links in the graph. For figures without leaks, add --protocol clean.
# The published accuracies are second-hand copies, and only the questions here are the paper's wording.
scoring: generate
max_length: 1024
data:
  - <<: &paper {protocol: paper, hops: 3, nodes_per_hop: 10}
    graph: cora
    task: node
    ways: 7
    published: {GOFA-T: 70.81, GOFA-F: 69.41, Mistral-7B: 60.54}
  - <<: *paper
    graph: cora
    task: node
    ways: 2
    published: {GOFA-T: 85.73, GOFA-F: 87.52, Mistral-7B: 88.39}
  - <<: *paper
    graph: wikics
    task: node
    ways: 10
    published: {GOFA-T: 71.17, GOFA-F: 68.84, Mistral-7B: 63.63}
  - <<: *paper
    graph: wikics
    task: node
    ways: 5
    published: {GOFA-T: 80.93, GOFA-F: 80.62, Mistral-7B: 71.90}
  - <<: *paper
    graph: products
    task: node
    ways: -1 # the paper's 47 classes, less the two that have no name
    published: {GOFA-T: 54.60, GOFA-F: 56.13, Mistral-7B: 43.99}
  - <<: *paper
    graph: products
    task: node
    ways: 10
    published: {GOFA-T: 79.33, GOFA-F: 80.03, Mistral-7B: 70.16}
  - <<: *paper
    graph: products
    task: node
    ways: 5
    published: {GOFA-T: 87.13, GOFA-F: 88.34, Mistral-7B: 74.94}
  - <<: *paper
    graph: expla_graph
    task: questions
    published: {GOFA-T: 79.49, GOFA-F: 71.34, Mistral-7B: 68.77}
  - <<: *paper
    graph: cora
    task: link
    published: {GOFA-T: 85.10, GOFA-F: 86.31, Mistral-7B: 49.43}
  - <<: *paper
    graph: fb15k237
    task: relation
    ways: 10
    published: {GOFA-T: 73.59, GOFA-F: 80.69, Mistral-7B: 62.48}
  - <<: *paper
    graph: scene_graph
    task: questions
    published: {GOFA-T: 34.06, GOFA-F: 31.36, Mistral-7B: 45.95}
