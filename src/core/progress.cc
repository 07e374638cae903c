#include "core/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "core/text.h"

namespace headrace {
namespace {

bool stderr_is_terminal() {
  const char* term = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// A closed stderr is no reason to lose a run, so errors are ignored.
void write_stderr(std::string_view text) {
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

std::string abbreviate(double number) {
  if (number >= 1e9) return fmt::format("{:.1f}G", number / 1e9);
  if (number >= 1e6) return fmt::format("{:.1f}M", number / 1e6);
  if (number >= 1e4) return fmt::format("{:.0f}k", number / 1e3);
  return number >= 10 ? fmt::format("{:.0f}", number) : fmt::format("{:.2g}", number);
}

}  // namespace

Progress::Progress(bool quiet, Sink sink)
    : quiet_(quiet), sink_(std::move(sink)), terminal_(!sink_ && stderr_is_terminal()) {}

Progress::~Progress() { erase_bar(); }

void Progress::info(std::string_view line) {
  const std::scoped_lock lock(mutex_);
  if (!quiet_) write_line(line);
}

void Progress::warn(std::string_view line) {
  const std::scoped_lock lock(mutex_);
  write_line(fmt::format("Warning: {}", line));
}

void Progress::begin(std::string activity, uint64_t total, std::string unit, uint64_t done) {
  end();
  const std::scoped_lock lock(mutex_);
  activity_ = {.name = std::move(activity),
               .unit = std::move(unit),
               .total = total,
               .done = done,
               .done_before = done};
}

void Progress::advance(uint64_t amount) {
  if (quiet_) return;
  const std::scoped_lock lock(mutex_);
  if (activity_.total == 0) return;
  activity_.done = std::min(activity_.total, activity_.done + amount);
  const double now = activity_.clock.seconds();
  // A log of a day's run should stay short, so plain lines grow rarer.
  const double pause = terminal_ ? 0.1 : std::clamp(now / 4, 2.0, 60.0);
  if (now - activity_.shown_at < pause) return;
  activity_.shown_at = now;
  if (!terminal_) {
    write_line(fmt::format("{}: {}", activity_.name, status(false)));
    return;
  }
  const std::string text = status(false);
  const size_t width = terminal_width() - 1;
  const size_t taken = activity_.name.size() + text.size() + 4;
  const size_t cells = std::clamp<size_t>(width - std::min(width, taken), 5, 24);
  const std::string bar(cells * activity_.done / activity_.total, '#');
  const std::string line = fmt::format("{} [{:<{}}] {}", activity_.name, bar, cells, text);
  write_stderr("\r" + line.substr(0, width) + "\x1b[K");
  bar_visible_ = true;
}

void Progress::set_note(std::string note) {
  const std::scoped_lock lock(mutex_);
  activity_.note = std::move(note);
}

void Progress::end() {
  const std::scoped_lock lock(mutex_);
  if (activity_.shown_at > 0) write_line(fmt::format("{}: {}", activity_.name, status(true)));
  activity_ = {};
}

std::string Progress::status(bool finished) const {
  const Activity& a = activity_;
  const double seconds = a.clock.seconds();
  const double rate = static_cast<double>(a.done - a.done_before) / seconds;
  std::string text;
  if (finished) {
    text = fmt::format("{} {} in {}", format_count(a.done), a.unit, format_duration(seconds));
  } else {
    text = a.total < 100'000 ? fmt::format("{}/{}", a.done, a.total)
                             : fmt::format("{}%", 100 * a.done / a.total);
    text += fmt::format(", {} {}/s", abbreviate(rate), a.unit);
    if (rate > 0) {
      text +=
          fmt::format(", {} left", format_duration(static_cast<double>(a.total - a.done) / rate));
    }
  }
  return a.note.empty() ? text : fmt::format("{}, {}", text, a.note);
}

void Progress::write_line(std::string_view line) {
  if (sink_) {
    sink_(line);
    return;
  }
  erase_bar();
  write_stderr(fmt::format("{}\n", line));
}

void Progress::erase_bar() {
  if (bar_visible_) write_stderr("\r\x1b[K");
  bar_visible_ = false;
}

}  // namespace headrace
