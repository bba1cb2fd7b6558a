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
      - Publish an announcement about the release
http:
  connection: noticeboard
  method: PUT
  path: /items
  body:
    namespace: [shared, notices]
    key: "{{ message }}"
    value: {text: "{{ message }}", by: "{{ user.id }}"}
approval: {}
