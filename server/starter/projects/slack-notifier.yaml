type: api
name: Slack notifier
description: >-
  Posts a text to Slack as it is. Needs the http connection `slack`: the URL of an incoming webhook
reports_to: project-orchestrator
http:
  connection: slack
  method: POST
  body: {text: "{{ message }}"}
approval: {}
