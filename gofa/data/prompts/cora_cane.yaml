extends: papers
node:
  clause: "" # its class descriptions are whole paragraphs, not phrases
