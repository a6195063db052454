graph: This graph comes from Wikipedia. Each node is an entry on a computer science term, and an edge is a page link between two entries.
node:
  instruction: You are an expert in computer science. Choose the category of the term {node} from its entry and the entries around it.
  clause: if the term {node} {description}, choose {label}
  question: What is the most likely category for target Wikipedia term?
