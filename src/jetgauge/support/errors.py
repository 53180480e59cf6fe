"""The failure that users are meant to read."""


class JetgaugeError(Exception):
    """Says what failed, which value or path was involved, and what to try next.

    The command line prints the message without a traceback and exits with status 1.
    """
