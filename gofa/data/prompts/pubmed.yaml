extends: cora
graph: This graph is a co-citation network of research on diabetes. Each node is a paper, and an edge joins two papers that other papers cite together.
node:
  question: What is the most likely paper category for the target paper?
link:
  question: Is two target papers co-cited or not? Please answer yes if two papers are co-cited and no otherwise.
