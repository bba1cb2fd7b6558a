type: api
name: Noticeboard
description: Reads out the notices that have been posted
reports_to: concierge
skills:
  - name: read
    description: Show the noticeboard
    examples:
      - What is on the noticeboard?
      - Show me the latest notices
      - Are there any announcements?
      - List what has been posted
  - name: check
    description: Check whether a notice is up
    examples:
      - Has my announcement been posted?
      - Did you publish my notice?
      - Was that published already?
http:
  connection: noticeboard
  method: POST
  path: /items/search
  read_only: true
  body: {namespace_prefix: [shared, notices]}
  response: >-
    join(`"\n"`, items[].join('', ['- ', value.text, ' (', value.by, ')']))
    || 'The noticeboard is empty.'
