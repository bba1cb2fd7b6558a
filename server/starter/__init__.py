"""What the organisation `demo` starts with.

- `team/`: the starter team, which needs no account anywhere.
- `projects/` and `workflows/`: a project team, and the workflow templates that it runs.
- `install`: saves those in a new database.
- `upgrade`: brings an earlier release's starter team up to date.
- `noticeboard`: the connection by which the starter team calls its own server.
"""

from interlock.server.starter.install import ORG, install_starter_team
from interlock.server.starter.noticeboard import noticeboard_connection, save_noticeboard

__all__ = ["ORG", "install_starter_team", "noticeboard_connection", "save_noticeboard"]
