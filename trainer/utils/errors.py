"""The error that users see as a single message, without a traceback."""


class InputError(Exception):
    """A file, setting or request is invalid. The message names it, the cause and the remedy."""


def check_format_version(path: str, version: int, max_supported_version: int) -> None:
    """Raise `InputError` if `version`, the format of `path`, exceeds `max_supported_version`."""
    if version > max_supported_version:
        raise InputError(
            f"{path} is in format {version}, and this Backwords reads formats up to "
            f"{max_supported_version}. Upgrade Backwords to open it."
        )
