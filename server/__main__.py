"""`python -m interlock.server`"""

from interlock.server.cli import main

main(prog_name="interlock")
