"""The error that the command line shows without a traceback."""


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause, the file and the way out."""
