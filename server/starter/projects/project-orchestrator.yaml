type: orchestrator
name: Project orchestrator
description: Plans a project as steps for its team, and runs the plan or a saved workflow
strategy: project
workflows: [data-analysis-report, research]
instructions: >-
  You lead projects. email-sender, slack-notifier and sql-agent ask for approval themselves, so they
  need no checkpoint.
