"""`/ws`: one socket for workspaces, tasks and approvals.

`connection` has the routes and serves a socket, `requests` the frames that a client sends, and
`feeds` the frames that follow a task or an inbox of approvals.
"""
