# The joint supervised run of the GOFA paper (arXiv:2407.09709). Weights are its numbers of samples.
# Its 15,000 MovieLens-1M samples are left out, since gofa has no loader for that data set.
output_dir: checkpoints/paper-supervised
init_from: WFRaain/GOFA
init_variant: pretrained
model:
  max_length: 128
  decoder_lora: {rank: 32, alpha: 32, dropout: 0.05}
data:
  - {graph: arxiv, name: arxiv, task: node, weight: 16000, instruction: false}
  - {graph: cora, name: cora, task: node, weight: 1200, instruction: false}
  - {graph: cora, name: cora, task: link, weight: 15000, instruction: false}
  - {graph: pubmed, name: pubmed, task: node, weight: 1300, instruction: false}
  - {graph: pubmed, name: pubmed, task: link, weight: 20000, instruction: false}
  - {graph: wikics, name: wikics, task: node, weight: 8000, instruction: false}
  - {graph: wn18rr, name: wn18rr, task: relation, weight: 20000, instruction: false}
  - {graph: fb15k237, name: fb15k237, task: relation, weight: 20000, instruction: false}
  - {graph: products, name: products, task: node, weight: 10000, instruction: false}
max_steps: 13938
samples_per_step: 8
learning_rate: 1e-4
adam_epsilon: 1e-8
seed: 1
validation_samples: 100
