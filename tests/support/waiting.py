import time


def eventually(condition, seconds=60):
    """The condition's first true value, or its last false one. The limit only ends a test that has failed."""
    began = time.monotonic()
    while not (value := condition()) and (waited := time.monotonic() - began) < seconds:
        time.sleep(min(0.05 + waited / 8, 0.25))  # asking takes the processor from what is awaited
    return value


def until(condition, seconds=90, what=None):
    value = eventually(condition, seconds)
    assert value, f"still waiting for {what or condition} after {seconds} s"
    return value
