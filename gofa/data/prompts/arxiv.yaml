extends: papers
graph: This graph is a citation network from arXiv. Each node is a computer science paper, and an edge joins two papers when one cites the other.
node:
  question: What is the most likely paper category for the target arxiv paper?
