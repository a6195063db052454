graph: This graph is a citation network. Each node is an academic paper, and an edge joins two papers when one cites the other.
node:
  instruction: You are an expert on research literature. Choose the category of the paper {node} from its content and the papers around it.
  clause: if the paper {node} {description}, choose {label}
  question: What is the most likely paper category for the paper?
link:
  instruction: >-
    You are an expert on research literature. Decide whether paper {source} and paper {target} have a citation
    relationship. If they have similar content, are a short distance apart or share neighbors, choose Yes. If their
    topics differ and they are far apart with no shared neighbors, choose No.
  question: >-
    Is two target papers have citation relationship or not? Please answer yes if two papers has citation relationship
    and no otherwise.
