// Passing on what workers print, a whole line at a time, under their rank.
#pragma once

#include <functional>
#include <string>

#include "comm/launch_options.h"
#include "comm/socket.h"

namespace headrace {

/// Takes a line with its tag and without its end. `stream` is 0 for output, and 1 for errors.
using LineSink = std::function<void(int stream, std::string_view line)>;

/// Writes to the same stream of this process. A reader that has left costs only the line.
void print_line(int stream, std::string_view line);

/// One stream of one worker.
class WorkerOutput {
 public:
  /// A negative `rank` gives no tag. Throws IoError for a bad `output_filename`.
  WorkerOutput(Descriptor pipe, int rank, int stream, const LaunchOptions& options, LineSink sink,
               bool is_restart);

  /// Negative once it has ended.
  int descriptor() const { return pipe_.number(); }
  /// Passes on the lines that have come.
  void drain();
  /// Likewise, with a last line that has no end.
  void finish();

 private:
  void pass_on(std::string_view line) const;

  Descriptor pipe_;
  int stream_;
  std::string tag_;
  bool has_time_;
  LineSink sink_;
  Descriptor copy_;
  std::string partial_;
};

}  // namespace headrace
