graph: This graph describes an image. Each node is an object with its position, and each edge is a relation between two objects.
