graph: This graph explains a pair of arguments. Each node is a common sense concept, and each edge is a relation between two concepts.
questions:
  instruction: >-
    You are an expert in logic. Use the graph to decide how the two arguments relate. If they take the same side,
    choose support. If they take opposite sides, choose counter.
  choices: [support, counter]
  list_choices: false
  join_lines: true
