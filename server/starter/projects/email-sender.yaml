type: api
name: Email sender
description: >-
  Sends a text by email, to the address in it. Needs the http connection `email`: a mail service's
  URL that takes a POST of `to`, `subject` and `text`, with its key as a header
reports_to: project-orchestrator
instructions: Give the address that the text is for, and a short subject for it.
http:
  connection: email
  method: POST
  parameters:
    type: object
    properties: {to: {type: string}, subject: {type: string}}
    required: [to, subject]
  body: {to: "{{ args.to }}", subject: "{{ args.subject }}", text: "{{ message }}"}
approval: {}
