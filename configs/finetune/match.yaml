# Tunes the match score alone, which takes seconds once the texts are embedded. For another graph or task:
#   gofa finetune match data.0.graph=data/wn18rr data.0.task=relation output_dir=checkpoints/wn18rr
output_dir: checkpoints/match
model:
  backbone: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  - {graph: data/citeseer, task: node}
max_steps: 0
validation_samples: 0
