"""Servers and workers whose clock is wrong. Postgres and the test keep the true time."""

import os
from datetime import timedelta

_SKEW = "TEST_CLOCK_SKEW_SECONDS"


def skewed(member, seconds):
    """Set how far ahead the clock of a server or worker is from its next start on, and return it.

    A negative number puts the clock behind, and 0 puts it right.
    """
    member.env[_SKEW] = str(seconds)
    return member


def restart_skewed(member, seconds):
    """Kill a server or worker, and start it again with its clock that far ahead."""
    member.process.kill()
    member.process.wait()
    skewed(member, seconds).start()


def apply_skew():
    """Move the wall clock of this process, which has been forked to be a server or worker."""
    if seconds := float(os.environ.get(_SKEW, 0)):
        import time_machine

        time_machine.travel(timedelta(seconds=seconds)).start()
