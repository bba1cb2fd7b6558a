name: Customer onboarding
description: Add a customer and welcome them, with a checkpoint before each
category: operations
orchestrator: project-orchestrator
inputs:
  - {name: name, type: text, required: true}
  - {name: email, type: text, required: true}
  - {name: tier, type: selection, options: [basic, plus], default: basic}
steps:
  - id: create
    agent: sql-agent  # its gate is the first checkpoint
    input: "Add the customer {{ inputs.name }}, email {{ inputs.email }}, tier {{ inputs.tier }}."
    on_error: ask
  - id: welcome
    agent: report-generator
    needs: [create]
    input: Write a short welcome to {{ inputs.name }}, who has joined on the {{ inputs.tier }} tier.
  - id: send
    agent: email-sender  # and its gate the second
    needs: [welcome]
    input: "To: {{ inputs.email }}\n\n{{ steps.welcome.output }}"
    on_error: ask
output: "{{ steps.welcome.output }}"
