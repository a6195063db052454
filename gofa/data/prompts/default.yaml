# The wording for any graph that has none of its own. Every other file is laid over this one.
# A prompt is: graph, instruction, one clause for each offered label that has a description, question, options.
graph: ""
node:
  instruction: ""
  clause: 'choose {label} for "{description}"'
  question: Which category does the target node belong to?
link:
  instruction: ""
  question: Are the two target nodes linked? Answer yes or no.
relation:
  instruction: ""
  clause: if {description}, choose {label}
  question: What is the relation from node {source} to node {target}?
questions:
  instruction: ""
  question: Which category does this graph belong to? # for graphs that have a label but no question
