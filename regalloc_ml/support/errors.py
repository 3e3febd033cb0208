"""The base of every error that a user can cause or mend."""


class RegallocError(Exception):
    """A failure whose message is complete: the command line prints it without a traceback."""


class RegallocWarning(UserWarning):
    """A remark from where no `on_note` is at hand. The command line prints it like any other note."""
