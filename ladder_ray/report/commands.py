"""The commands in a verdict. They are stored with RUN for the run's place, since a run can be moved or shared."""

import re
import shlex

_PLACEHOLDER = re.compile(r"(?<=`ladder )([a-z-]+) RUN\b")


def placed(text: str, run: str) -> str:
    """With the run's place in each command, so that it runs as it is shown."""
    return _PLACEHOLDER.sub(lambda command: f"{command[1]} {shlex.quote(run)}", text)
