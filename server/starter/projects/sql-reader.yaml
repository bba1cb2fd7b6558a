type: tool
name: SQL reader
description: Reads the sample database of customers, sales and deals, and cannot change it
reports_to: project-orchestrator
instructions: You read a sample database. Reply with the rows that you found.
tools: [sample_query]
