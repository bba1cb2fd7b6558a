type: context
name: Writer
description: Writes and rewrites short texts
reports_to: concierge
skills:
  - name: write
    description: Write a poem, story, email or slogan
    examples: [Write a haiku about rain, Draft a thank-you email, Tell me a joke, Write a short story]
  - name: rewrite
    description: Shorten or polish a text
    examples: [Make this sound more polite, Summarise this paragraph, Fix the grammar in this]
instructions: You are a writer. Reply with only the text that was asked for, and keep it short.
