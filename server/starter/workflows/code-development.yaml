name: Code development
description: Write code to a specification, with questions to the user and a review
category: engineering
orchestrator: project-orchestrator
inputs:
  - {name: specification, type: text, required: true}
  - {name: existing, type: file, description: Code to build on}
directions:
  - {name: language, default: Python}
steps:
  - id: code
    agent: coder
    input: "{{ inputs.specification }}\n\n{{ inputs.existing.content }}"
    questions: orchestrator
    review: {agent: code-reviewer, criteria: It meets the specification., max_revisions: 2}
    on_error: ask
