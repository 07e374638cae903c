"""The errors of include/headrace/error.h. Tracebacks show them under their public names."""


class Error(Exception):
    """Base of Headrace's errors. A message names the place, what was found and the way out."""

    __module__ = "headrace"


class OptionError(Error, ValueError):
    """A wrong call: an unknown option, a value out of range, options that contradict each other."""

    __module__ = "headrace"


class DataError(Error, ValueError):
    """The data cannot be used as asked."""

    __module__ = "headrace"


class IoError(Error, OSError):
    """A file could not be found, read or written. What was stored before is intact."""

    __module__ = "headrace"


class ResourceError(Error):
    """The memory budget or the disk is too small. The message gives a figure that would do."""

    __module__ = "headrace"


class SnapshotError(Error):
    """A stored model or checkpoint is damaged, in use, or not the one that the call needs."""

    __module__ = "headrace"


class WorkerError(Error, RuntimeError):
    """Another worker has failed, fallen silent or made another call. The message names it."""

    __module__ = "headrace"
