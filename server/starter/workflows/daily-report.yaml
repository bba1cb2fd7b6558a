name: Daily report
description: Report on sales and open deals by email, once a person has reviewed the report
category: reporting
orchestrator: project-orchestrator
inputs:
  - {name: recipient, type: text, required: true, description: An email address}
steps:
  - {id: fetch, agent: sql-reader, input: Show the sales by quarter and the open deals., retries: 2}
  - {id: report, agent: report-generator, needs: [fetch]}
  - id: send
    agent: email-sender  # its gate shows the email to a reviewer
    needs: [report]
    input: "To: {{ inputs.recipient }}\n\n{{ steps.report.output }}"
    on_error: ask
output: "{{ steps.report.output }}"
