// The command's dealings with its process: signals and the standard streams.
#pragma once

#include <atomic>
#include <string_view>

namespace headrace::cli {

constexpr int kExitFailed = 1;
constexpr int kExitWrongCall = 2;
constexpr int kExitInterrupted = 130;

/// Call first. From then on SIGINT and SIGTERM set `stop_flag()`, and a second one ends the
/// process. A closed pipe or a file size limit fails the write instead of killing the writer.
void prepare_process();

const std::atomic<bool>& stop_flag();
/// The signal that has set it, or 0.
int stop_signal();

/// Writes to stdout, or throws IoError.
void print(std::string_view text);

/// For after a failed write to stdout. If its reader left, ends the process quietly, as `cat` ends.
void end_if_reader_left();

}  // namespace headrace::cli
