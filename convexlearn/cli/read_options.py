"""`--set` for the commands that read new rows with a saved model."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from convexlearn.errors import DataError, SpecError
from convexlearn.spec.overrides import override
from convexlearn.spec.sections import Data
from convexlearn.spec.spec import as_spec
from convexlearn.spec.tables import READING_KEYS
from convexlearn.spec.yaml_text import Origin


def read_options(settings: list[str]) -> Data | None:
    """Return the keys of `data` that `--set` gives, or None if it gives none."""
    given: dict[str, object] = {"loss": "crf"}  # The loss that allows every format.
    for setting in settings:
        if setting.partition("=")[0].strip() not in [f"data.{key}" for key in READING_KEYS]:
            raise SpecError(
                f"--set {setting}: a saved model takes only the keys that say how to read a file, "
                f"as in data.decimal=, . They are {', '.join(READING_KEYS)}."
            )
        given = override(given, Origin(), setting)
    return as_spec(given).data if settings else None


@contextmanager
def suggesting_set() -> Iterator[None]:
    """Add to an error whose remedy names a key of `data` how to give it with no spec."""
    try:
        yield
    except DataError as error:
        keys = re.findall(rf"\bdata\.(?:{'|'.join(READING_KEYS)})\b", str(error))
        if not keys:
            raise
        raise DataError(f"{error} Here, that is `--set {keys[-1]}=VALUE`.") from None
