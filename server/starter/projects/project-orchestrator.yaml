type: orchestrator
name: Project orchestrator
description: Plans a project as steps for its team, and runs the plan or a saved workflow
strategy: project
workflows: [data-analysis-report, research]
instructions: You lead projects. Put a checkpoint before anything is sent or any record is changed.
