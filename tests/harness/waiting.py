import time


def wait_for(condition, seconds=90, every=0.05):
    """The first true value of `condition()`. The deadline is generous, since the machine may be busy."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(every)
    return value
