#include "comm/timeline.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json.h"
#include "core/progress.h"
#include "core/text.h"

namespace headrace {

void Timeline::start(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  const auto files = local_file_system();
  if (files->info(path).kind == FileInfo::Kind::kFile) files->remove(path);
  file_ = files->create(path);
  origin_ = now();
  rows_.clear();
  end_ = 0;
  write(R"([{"ph":"M","pid":0,"name":"process_name","args":{"name":"rank 0"}})");
}

void Timeline::stop() {
  const std::scoped_lock lock(mutex_);
  file_.reset();
}

void Timeline::add(const std::string& row, const std::string& phase, Time begin, Time end,
                   uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (!file_) return;
  const auto micros = [](auto time) {
    return std::chrono::duration<double, std::micro>(time).count();
  };
  const auto [known, is_new] = rows_.try_emplace(row, rows_.size());
  std::string text;
  if (is_new) {
    text =
        fmt::format(R"(,{}{{"ph":"M","pid":0,"tid":{},"name":"thread_name","args":{{"name":{}}}}})",
                    '\n', known->second, to_text(row));
  }
  begin = std::max(begin, origin_);
  text += fmt::format(
      R"(,{}{{"ph":"X","pid":0,"tid":{},"name":"{}","ts":{:.1f},"dur":{:.1f},"args":{{"bytes":{}}}}})",
      '\n', known->second, phase, micros(begin - origin_), micros(std::max(end, begin) - begin),
      bytes);
  try {
    write(text);
  } catch (const Error& error) {
    file_.reset();
    Progress(false, {}).warn(fmt::format("The timeline ends here. {}", error.what()));
  }
}

// Over the bracket that closed the last one.
void Timeline::write(const std::string& event) {
  const std::string closed = event + "]\n";
  file_->write_at(end_, std::as_bytes(std::span(closed)));
  end_ += event.size();
}

}  // namespace headrace
