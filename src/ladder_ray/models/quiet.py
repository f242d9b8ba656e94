"""transformers, imported late because it takes seconds, and without its progress bars over ours."""

from typing import Any


def quiet_transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
