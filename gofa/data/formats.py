"""The exact strings that the published checkpoints were trained on, grammar slips included."""

NODE_PREFIX = "This is node {}."
TO_PROMPT = "This edge connects the nodes in graph to a prompt node."
FROM_PROMPT = "This edge connects the prompt node to a node in the graph."

PATH_QUESTION = (
    "Compute the shortest path distance between the node {0} and node {1} and generate all shortest paths from {0} "
    "to {1}. Please separate nodes in path with ->. If multiple paths exist, generate all of them with an ascending "
    "order of node index and separate different paths with ;."
)
PATH_ANSWER = "The shortest path distance is {}. Shortest paths: {}."
NO_PATH_ANSWER = "The shortest path distance is inf. There is no path between {} and {}."

NEIGHBOURS_QUESTION = (
    "Is there any common neighbors between the node {} and node {}? If exist, please give the total number and list "
    "all common neighbors with ascending order of node, separate nodes with ;."
)
NEIGHBOURS_ANSWER = "There are {} common neighbors between two nodes, including {}."
NO_NEIGHBOURS_ANSWER = "There is no common neighbors between two nodes."

LINK_QUESTION = (
    "There exist one edge between source node {} and target node {}. Could you generate correct content in the edge "
    "based on information in two nodes?"
)
CONTENT_QUESTION = "Please output the content of node {}."
ID_QUESTION = "Please give the ID of the node which contains the following content: {}"

OPTIONS = " Choose from the following: {}."
YES, NO = "Yes", "No"
