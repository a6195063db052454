graph: This graph is a co-purchase network from Amazon. Each node is a product, and an edge joins two products that are bought together.
node:
  instruction: You are an expert in online retail. Choose the category of the product {node} from its description and the products bought with it.
  clause: if the product {node} {description}, choose {label}
  question: What is the most like category for this product?
