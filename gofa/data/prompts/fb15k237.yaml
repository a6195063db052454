graph: This is a knowledge graph. Each node is an entity, and each edge is a relation from one entity to another.
relation:
  instruction: You are an expert in knowledge graphs. Choose the relation from the source entity {source} to the target entity {target}.
  question: What is the relationship between two target entities?
