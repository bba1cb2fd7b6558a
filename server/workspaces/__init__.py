"""Workspaces: messages that become runs, and the live view of them. Start reading at `writer`.

- `lifecycle`: making, changing and deleting workspaces and their conversations
- `writer`: one locked write, which logs messages, delivers them and starts turns
- `addressing`: which agents a message goes to
- `confirming`: a member's yes or no to a question that an agent has asked
- `turn`: the run that a delivery becomes, and what its agent is told
- `worker_side`: a running turn's own writes, and its end
- `outside_agents`: agents that are processes elsewhere, and take their own messages
- `replay`: sending a conversation's messages again
- `log`: the log as the frames that clients read
- `live`: following a workspace as it changes
"""
