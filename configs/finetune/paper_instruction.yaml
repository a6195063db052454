# The instruction tuning of the GOFA paper (arXiv:2407.09709): 10,000 questions from each of six tasks.
output_dir: checkpoints/paper-instruction
init_from: WFRaain/GOFA
init_variant: pretrained
model:
  max_length: 512
  decoder_lora: {rank: 32, alpha: 32, dropout: 0.05}
data:
  - {graph: mag240m, name: mag240m, task: node, ways: 10}
  - {graph: wikikg90m, name: wikikg90m, task: relation, ways: 10}
  - {graph: arxiv, name: arxiv, task: node, ways: 10}
  - {graph: arxiv, name: arxiv, task: link}
  - {graph: pubmed, name: pubmed, task: node, ways: 10}
  - {graph: pubmed, name: pubmed, task: link}
max_steps: 1875
samples_per_step: 32
learning_rate: 1e-4
adam_epsilon: 1e-8
seed: 1
validation_samples: 100
