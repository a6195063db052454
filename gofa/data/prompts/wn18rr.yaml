graph: This is a knowledge graph from WordNet. Each node is an English word with its meaning, and each edge is a relation from one word to another.
relation:
  instruction: You are an expert in linguistics. Choose the relation from the source word {source} to the target word {target}.
  question: What is the relationship between two target words?
