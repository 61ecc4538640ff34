"""Loading a pretrained model by the name that a user gave."""

from collections.abc import Iterator
from contextlib import contextmanager

from ripplekg.errors import RippleError


@contextmanager
def loading(name: str, flag: str) -> Iterator[None]:
    import transformers

    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise RippleError(f"cannot load the model {name!r} ({flag}): {cause}") from None
