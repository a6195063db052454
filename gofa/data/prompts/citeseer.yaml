extends: papers
