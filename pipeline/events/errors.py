"""Every error that a user can cause or fix. Each message names the cause and the next step."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

_Model = TypeVar("_Model", bound=BaseModel)


class TracksealError(Exception):
    """The base of all errors. `code` is the `error` field of `--json` output and HTTP replies."""

    code = "error"
    exit_code = 2


class InputError(TracksealError):
    """A file, field, flag or setting can't be used."""

    code = "invalid_input"


class FormatError(InputError):
    """Stored bytes are cut, damaged or from a later release."""

    code = "invalid_format"


class LaterVersionError(FormatError):
    """A record is refused only because a later release wrote it."""


class LimitError(InputError):
    """An input is past a stated limit of size, nesting or rate."""

    code = "limit_exceeded"


class NotFoundError(InputError):
    """No such track, zone, draft or note, or none that the caller may see."""

    code = "not_found"


class AccessError(TracksealError):
    """The caller's token or role doesn't allow this."""

    code = "forbidden"


class StoreError(TracksealError):
    """The store or the broker can't be opened, reached or written."""

    code = "store_unavailable"


class VerificationError(TracksealError):
    """A signature, receipt or checkpoint doesn't hold."""

    code = "verification_failed"
    exit_code = 1


class StaleError(TracksealError):
    """A decision was made on a view that has changed since."""

    code = "stale"
    exit_code = 1


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(
        f"{purpose} needs the '{extra}' extra. In Trackseal's checkout, run: "
        f"pip install '.[{extra}]'"
    )


def explain(error: ValidationError) -> str:
    """The first few faults of a model as 'field: fault', without the values themselves."""
    faults = []
    for fault in error.errors(include_input=False, include_url=False)[:3]:
        field = ".".join(str(part) for part in fault["loc"])[:200]
        text = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{field}: {text}" if field else text)
    return "; ".join(faults)


def validated(model: type[_Model], what: str, /, **fields: object) -> _Model:
    """The model, or an InputError that calls it `what`."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{what} can't be used: {explain(error)}.") from None
