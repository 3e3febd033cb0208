"""The base of every error that a user can cause or mend."""


class RegallocError(Exception):
    """A failure whose message is complete: the command line prints it without a traceback."""
