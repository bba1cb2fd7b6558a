"""The npm client `@langchain/langgraph-sdk`, on the runs API and on the thread protocol."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.needs import fetch

SOURCE = Path(__file__).parent / "npm"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = shutil.copytree(SOURCE, tmp_path_factory.mktemp("node") / "client")
    flags = "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"
    fetch("npm", "install", *flags, cwd=folder)
    return folder


@pytest.mark.parametrize("scenario", ["runs", "sse", "websocket", "controller", "orchestrator"])
def test_the_npm_client_streams_is_interrupted_and_resumes(installed, server, org, scenario):
    env = {"INTERLOCK_URL": server.url, "INTERLOCK_TOKEN": server.token("requester", org=org.name)}
    done = subprocess.run(
        ["node", "client.mjs", scenario],
        cwd=installed,
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.stdout.endswith("passed\n"), done.stderr
