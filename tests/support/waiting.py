import time


def eventually(check, seconds=30):
    """Return the first true result of `check`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"not met within {seconds} s"
        time.sleep(0.03)
    return result
