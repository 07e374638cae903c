// Everything that Headrace throws. A message names the place, what was found and the way out.
#pragma once

#include <stdexcept>

namespace headrace {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A wrong call: an unknown option, a value out of range, options that contradict each other.
class OptionError : public Error {
 public:
  using Error::Error;
};

/// The data cannot be used as asked.
class DataError : public Error {
 public:
  using Error::Error;
};

/// A file could not be found, read or written. What was stored before is intact.
class IoError : public Error {
 public:
  using Error::Error;
};

/// The memory budget or the disk is too small. The message gives a figure that would do.
class ResourceError : public Error {
 public:
  using Error::Error;
};

/// A stored model or checkpoint is damaged, in use, or not the one that the call needs.
class SnapshotError : public Error {
 public:
  using Error::Error;
};

/// Another worker of the job has failed, fallen silent or made another call. The message names it.
class WorkerError : public Error {
 public:
  using Error::Error;
};

/// `Resources::stop` was set. Training has saved its checkpoint, if it has one.
class Interrupted : public Error {
 public:
  using Error::Error;
};

}  // namespace headrace
