name: Research
description: Research a topic from two sides at once, weigh the findings and write them up
category: research
orchestrator: project-orchestrator
inputs:
  - {name: topic, type: text, required: true}
directions:
  - {name: length, options: [one paragraph, one page], default: one paragraph}
steps:
  - {id: benefits, agent: researcher, input: "The benefits of {{ inputs.topic }}"}
  - {id: risks, agent: researcher, input: "The risks of {{ inputs.topic }}"}
  - {id: analyse, agent: data-analyzer, needs: [benefits, risks]}
  - {id: write, agent: report-generator, needs: [analyse]}
