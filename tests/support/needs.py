"""What a test needs from outside the project: skipped with a reason where it is missing."""

import os
import shutil
import subprocess

import pytest


def missing(reason):
    """CI has everything, so there it fails instead."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def fetch(*command, **options):
    """Run a package manager."""
    done = subprocess.run(
        [program(command[0]), *map(str, command[1:])], capture_output=True, text=True, **options
    )
    if done.returncode:
        missing(f"{command[0]} failed: {done.stderr[-500:]}")
