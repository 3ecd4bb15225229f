"""The error that users can act on."""


class CasdyfError(Exception):
    """Bad input or a failed run. The message names the file or key, and the command line prints it alone."""


def one_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside one of ours."""
    return " ".join(str(error).split())[:300] or type(error).__name__
