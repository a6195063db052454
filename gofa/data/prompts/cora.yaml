extends: papers
graph: This graph is a co-citation network. Each node is an academic paper, and an edge joins two papers that other papers cite together.
link:
  instruction: >-
    You are an expert on research literature. Decide whether paper {source} and paper {target} are co-cited. If they
    have similar content, are a short distance apart or share neighbors, choose Yes. If their topics differ and they
    are far apart with no shared neighbors, choose No.
  question: Is two papers co-cited or not? Please answer yes if two papers are co-cited and no otherwise.
