"""What a failed turn's error means. Its own words go to the private log only."""

from msgspec import Raw, Struct

from ...contract.errors import AttemptError
from ...wire.parts import lenient, salvage
from ..common import QUOTA_MESSAGE, says_quota_is_gone
from .messages import Attribution, TurnError

_RATE_LIMITS = {"1302", "1303", "1305", "1312", "3002", "3008", "3009", "3010"}
_NO_MODEL = "-32031"


class Failure(Struct, frozen=True):
    error: AttemptError
    key_rejected: bool = False
    diagnosis: str = ""  # private


async def classify(raw: Raw, withheld: str | None = None) -> Failure:
    """`raw` may be an object, a string or anything else.

    `withheld` is why we refused the model its key, if we did: ZCode's error need not show that.
    """
    error = await salvage(raw, TurnError)
    error.message = error.message or await lenient(raw, str) or await lenient(raw, int) or ""
    source = await salvage(error.attribution, Attribution)
    provider_code, status, reason = map(
        _text, (source.provider_error_code, source.status_code, source.reason)
    )
    kind, code, message = map(_text, (error.type, error.code, error.message))
    codes = (kind, code, provider_code and f"provider code {provider_code}")
    words = (reason, message, _text(error.underlying_error_message))
    facts = dict.fromkeys((*codes, status and f"HTTP {status}", *words))
    diagnosis = ", ".join(filter(None, facts))

    if says_quota_is_gone(provider_code, code, kind, message):
        return Failure(AttemptError("zcode_usage_exhausted", QUOTA_MESSAGE), diagnosis=diagnosis)
    key_rejected = False
    if (provider_code or code) in _RATE_LIMITS or status in ("429", "529"):
        problem = "The provider is limiting requests; try later, or lower `max_workers`"
    elif status == "401" or reason == "auth_failed":
        problem, key_rejected = "The provider rejected the key; correct it", True
    elif withheld or code == _NO_MODEL:
        problem = withheld or "ZCode could not use the model, or was refused its credentials"
        key_rejected = True
    else:
        problem = "The turn failed"
    public = AttemptError("zcode_nonzero_exit", f"{problem}; see `zsupervisor logs`")
    return Failure(public, key_rejected, diagnosis)


def _text(value: str | int) -> str:
    return str(value or "")
