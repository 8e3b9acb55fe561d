"""A worker's environment, which does not depend on who started the daemon."""

import os
import re

from dotenv import dotenv_values

from ..config import Profile
from ..contract.errors import AttemptError

_INHERITED = re.compile(
    r"HOME|USER|LOGNAME|SHELL|PATH|LANG|LANGUAGE|LC_[A-Z]+|TZ|TMPDIR|TMP|TEMP"
    r"|XDG_(CONFIG|DATA|STATE|CACHE)_HOME|XDG_(CONFIG|DATA)_DIRS|XDG_RUNTIME_DIR"
    r"|(?i:(HTTPS?|ALL|NO)_PROXY)"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO"
)
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)


def worker_environment(profile: Profile) -> dict[str, str]:
    """Blocking. A short allowlist, then `pass_env`, `env_file` and `env`; later ones win."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in profile.pass_env or _INHERITED.fullmatch(name)
    }
    return inherited | (_read_env_file(profile.env_file) if profile.env_file else {}) | profile.env


def secret_values(environment: dict[str, str]) -> list[str]:
    """The values that look like credentials, going by their names."""
    return [
        value
        for name, value in environment.items()
        if len(value) >= 8 and _SECRET_NAME.search(name)
    ]


def _read_env_file(path: str) -> dict[str, str]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            values = dotenv_values(stream=file, interpolate=False)
    except OSError as error:
        problem = f"cannot be read ({error.strerror}); create it or remove the key"
    except UnicodeDecodeError:
        problem = "is not UTF-8 text; save it as UTF-8"
    else:
        return {name: value for name, value in values.items() if value is not None}
    raise AttemptError("provider_config_invalid", f"env_file {path} {problem}")
