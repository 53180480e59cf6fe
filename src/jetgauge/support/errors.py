"""The failure that users are meant to read."""


class JetgaugeError(Exception):
    """Says what failed, with the value or path involved, and what to try next.

    The command line prints the message without a traceback, and exits with `status`. Where doctor may
    report the failure, the `fix` is given apart from the `cause`.
    """

    status = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".rstrip())
        self.cause, self.fix = cause, fix
