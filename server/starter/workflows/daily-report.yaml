name: Daily report
description: Report on sales and open deals by email, once a person has reviewed the report
category: reporting
orchestrator: project-orchestrator
inputs:
  - {name: recipient, type: text, required: true, description: An email address}
steps:
  - {id: fetch, agent: sql-reader, input: Show the sales by quarter and the open deals., retries: 2}
  - {id: report, agent: report-generator, needs: [fetch]}
  - id: review
    needs: [report]
    approval: {}
    question: Send this report?
    input: "To: {{ inputs.recipient }}\n\n{{ steps.report.output }}"
  - {id: send, agent: email-sender, needs: [review], on_error: ask}
output: "{{ steps.review.output }}"
