import time


def eventually(check, seconds=30):
    """Return the first true result of `check`. The longer it takes, the less often it looks."""
    started = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - started
        assert waited < seconds, f"not met within {seconds} s"
        time.sleep(min(0.04 + waited / 5, 0.25))
    return result
