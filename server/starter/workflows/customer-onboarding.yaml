name: Customer onboarding
description: Add a customer and welcome them, with a checkpoint before each
category: operations
orchestrator: project-orchestrator
inputs:
  - {name: name, type: text, required: true}
  - {name: email, type: text, required: true}
  - {name: tier, type: selection, options: [basic, plus], default: basic}
steps:
  - id: accept
    approval: {}
    question: Take on this customer?
    input: "Add the customer {{ inputs.name }}, email {{ inputs.email }}, tier {{ inputs.tier }}."
  - {id: create, agent: sql-agent, needs: [accept], on_error: ask}
  - id: welcome
    agent: report-generator
    needs: [create]
    input: Write a short welcome to {{ inputs.name }}, who has joined on the {{ inputs.tier }} tier.
  - id: review
    needs: [welcome]
    approval: {}
    question: Send this welcome?
    input: "To: {{ inputs.email }}\n\n{{ steps.welcome.output }}"
  - {id: send, agent: email-sender, needs: [review], on_error: ask}
  - {id: announce, agent: slack-notifier, needs: [send], input: "New customer: {{ inputs.name }}", on_error: skip}
output: "{{ steps.review.output }}"
