# The prompt of citeseer.yaml: a short question and no options, since the classes are learned.
node:
  question: Which field is this paper in?
