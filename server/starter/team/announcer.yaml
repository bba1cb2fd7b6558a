type: api
name: Announcer
description: Posts a notice for everyone to see, once someone has approved it
reports_to: concierge
skills:
  - name: announce
    description: Post an announcement
    examples:
      - Announce that the office is closed on Friday
      - Post a notice that lunch is at noon
      - Tell everyone that the meeting has moved
      - Put a notice on the board that the lift is broken
      - Publish an announcement about the release
instructions: |
  The text is the news alone, in the user's words, without the request to announce it.
  "Announce that the car park is full" -> {"text": "The car park is full"}
  "Tell everybody we move in May" -> {"text": "We move in May"}
  "Could you post a notice that Sam is away today?" -> {"text": "Sam is away today"}
  A message that is only news asks you to post it as it is.
model: {temperature: 0}
http:
  connection: noticeboard
  method: PUT
  path: /items
  parameters:
    type: object
    properties:
      text: {type: string, minLength: 1, description: The notice itself}
    required: [text]
    additionalProperties: false
  body:
    namespace: [shared, notices]
    key: "{{ args.text }}"
    value: {text: "{{ args.text }}", by: "{{ user.id }}"}
  response: "'Your notice was posted.'"
approval: {}
