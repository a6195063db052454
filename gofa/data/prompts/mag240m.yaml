extends: papers
node:
  question: What is the most like paper category for the target paper?
