name: Sales pipeline update
description: Tell the sales team in Slack where the open deals stand
category: sales
orchestrator: project-orchestrator
directions:
  - {name: focus, options: [all deals, largest deals, stalled deals], default: all deals}
steps:
  - {id: fetch, agent: sql-reader, input: "List the deals with their customer, stage and value.", retries: 2}
  - {id: analyse, agent: sales-data-analyzer, needs: [fetch]}
  - {id: update, agent: sales-report-generator, needs: [analyse]}
  - {id: post, agent: slack-notifier, needs: [update], on_error: ask}  # its gate asks first
output: "{{ steps.update.output }}"
