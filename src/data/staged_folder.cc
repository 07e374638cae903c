#include "data/staged_folder.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <random>

#include "core/error.h"
#include "core/hash.h"
#include "core/text.h"
#include "data/listing.h"
#include "data/output.h"

namespace headrace {
namespace {

using Kind = FileInfo::Kind;

constexpr std::string_view kLabelName = "_headrace.json";
constexpr std::string_view kPlainLabel = "{\"kind\": \"parquet\", \"version\": 1}\n";
constexpr std::string_view kMarkName = "_headrace_job";
// Stands for the job in the mark while a run removes the earlier output.
constexpr std::string_view kClearing = "----------------";
constexpr int kMostStarts = 3;

bool is_part(std::string_view name) {
  return matches("part-*.parquet", name.substr(name.rfind('/') + 1));
}

}  // namespace

StagedFolder::StagedFolder(Context& context, std::string path, const Source& source)
    : context_(context),
      path_(std::move(path)),
      files_(context.files_for(path_)),
      is_in_place_(is_object_store(path_)),
      mark_name_(is_in_place_ ? kIncompleteName : kMarkName) {
  if (!files_.is_remote()) {
    std::error_code error;
    const auto whole =
        std::filesystem::weakly_canonical(std::filesystem::absolute(path_, error), error);
    if (!error) path_ = whole;
  }
  path_.erase(path_.find_last_not_of('/') + 1);
  const size_t cut = path_.rfind('/') + 1;
  staging_ =
      is_in_place_ ? path_ : fmt::format("{}.{}.partial", path_.substr(0, cut), path_.substr(cut));
  replaced_ = fmt::format("{}.{}.replaced", path_.substr(0, cut), path_.substr(cut));
  if (context.comm().rank() != 0) return;
  const Kind kind = files_.info(path_).kind;
  if (path_.empty() || (kind != Kind::kMissing && kind != Kind::kFolder)) {
    fail<IoError>("{} exists and is no folder that can be replaced. Choose another output.",
                  quote(path_));
  }
  std::vector<std::string> names;
  find_own(path_, "", names);
  if (std::ranges::any_of(names, is_part) && std::ranges::count(names, kLabelName) == 0) {
    fail<IoError>(
        "{} holds Parquet files that Headrace did not write. Remove them, or choose another "
        "output.",
        quote(path_));
  }
  if (std::ranges::any_of(names, [&](const std::string& name) {
        return source.reads_file(join_path(path_, name));
      })) {
    fail<OptionError>("The output {} holds the data that is to be written. Choose another folder.",
                      quote(path_));
  }
}

std::string StagedFolder::part_name(size_t index) {
  return fmt::format("part-{:05}.parquet", index);
}

// What a folder holds comes before the folder.
void StagedFolder::find_own(const std::string& folder, const std::string& prefix,
                            std::vector<std::string>& found) const {
  for (const FolderEntry& entry : files_.list_with_info(join_path(folder, prefix))) {
    const std::string name = prefix + entry.name;
    const bool is_folder = entry.info.kind == Kind::kFolder;
    const bool is_own = is_folder ? is_partition_name(entry.name)
                                  : is_part(name) || matches(".*.partial", entry.name) ||
                                        name == kLabelName || name == mark_name_;
    if (!is_own) {
      fail<IoError>(
          "{} holds {}, which is no part of an earlier output. Choose a folder that is new or "
          "empty.",
          quote(folder), quote(name));
    }
    if (is_folder) find_own(folder, name + "/", found);
    found.push_back(name);
  }
}

std::set<std::string> StagedFolder::parts() const {
  std::vector<std::string> names;
  find_own(staging_, "", names);
  std::erase_if(names, std::not_fn(is_part));
  return {names.begin(), names.end()};
}

// The label and the mark stay, so that what a crash leaves is still known to be ours.
void StagedFolder::remove_output(const std::string& folder) const {
  std::vector<std::string> names;
  find_own(folder, "", names);
  for (const std::string& name : names) {
    if (name == kLabelName || name == mark_name_) continue;
    check_is_own();
    files_.remove(join_path(folder, name));
  }
}

void StagedFolder::write_file(std::string_view name, std::string_view text) const {
  const auto output = Output::open(files_, join_path(staging_, name));
  output->write(text);
  output->commit();
}

std::string StagedFolder::read_file(std::string_view name) const {
  const std::string path = join_path(staging_, name);
  const auto read = [&] {
    return files_.info(path).kind == Kind::kFile ? read_whole(*files_.open(path)) : "";
  };
  try {
    return read();
  } catch (const IoError&) {
    if (!is_in_place_) throw;
    return read();  // Another run may have removed it between two requests.
  }
}

std::string StagedFolder::label() const {
  if (!is_in_place_) return std::string(kPlainLabel);
  return fmt::format(R"({{"kind": "parquet", "version": 1, "job": "{}"}}{})", job_, '\n');
}

bool StagedFolder::is_marked() const { return read_file(mark_name_) == mark_; }
bool StagedFolder::is_labelled() const { return read_file(kLabelName) == label(); }

void StagedFolder::give_way() const {
  fail<IoError>("Another run has taken over {}, so this one stops. Give each its own output.",
                quote(path_));
}

void StagedFolder::check_is_own() const {
  if (is_in_place_ && !is_marked()) give_way();
}

void StagedFolder::spoil() const {
  // The other run may be about to remove the mark. It reads the label after that.
  write_file(kLabelName, kPlainLabel);
  write_file(mark_name_, "");
  fail<IoError>(
      "Another run has written {} at the same time, so it is marked as incomplete. Run again, and "
      "give each its own output.",
      quote(path_));
}

bool StagedFolder::start_anew() {
  // Tells this start from others of the same job, whose files it removes.
  std::random_device random;
  const std::string start = is_in_place_ ? to_hex(combine(random(), random())) : "";
  write_file(mark_name_, mark_ = std::string(kClearing) + start);
  write_file(kLabelName, label());
  try {
    remove_output(staging_);
    check_is_own();
  } catch (const IoError&) {
    if (!is_in_place_) throw;
    const std::string found = read_file(mark_name_);
    if (found == mark_) throw;
    // A run that is still clearing has no file that this one could have removed.
    if (found.starts_with(kClearing)) give_way();
    return false;
  }
  files_.sync_folder(staging_);
  write_file(mark_name_, mark_ = job_ + start);
  return !is_in_place_ || (parts().empty() && is_labelled());
}

void StagedFolder::begin(uint64_t job) {
  Communicator& comm = context_.comm();
  job_ = comm.broadcast(to_hex(job));
  if (comm.rank() == 0) {
    files_.make_folder(staging_);
    lock_ = files_.try_lock(staging_);
    if (!lock_) refuse_second_run(path_);
    mark_ = read_file(mark_name_);
    const bool resumes = mark_.starts_with(job_) && is_labelled();
    for (int starts = 1; !resumes && !start_anew(); ++starts) {
      if (starts == kMostStarts) spoil();
    }
  }
  mark_ = comm.broadcast(mark_);
  if (!is_marked()) {
    check_is_own();
    fail<IoError>(
        "Rank {} does not see what rank 0 has written in {}. Choose a folder that all workers "
        "share.",
        comm.rank(), quote(staging_));
  }
  finished_ = parts();
  comm.barrier();
  if (finished_.empty()) return;
  context_.progress().info(fmt::format("Resuming {} after {} finished file{}.", quote(path_),
                                       finished_.size(), finished_.size() == 1 ? "" : "s"));
}

void StagedFolder::add(Output& file) const {
  check_is_own();
  file.commit();
  if (is_in_place_ && !is_labelled()) spoil();
}

void StagedFolder::commit() {
  context_.comm().barrier();
  if (context_.comm().rank() != 0) return;
  if (is_in_place_) {
    const std::set<std::string> written = parts();
    check_is_own();
    files_.remove(join_path(path_, mark_name_));
    if (parts() != written || !is_labelled()) spoil();
    return;
  }
  const auto remove_replaced = [&] {
    remove_output(replaced_);
    for (const std::string_view name : {kMarkName, kLabelName})
      files_.remove(join_path(replaced_, name));
    files_.remove(replaced_);
  };
  std::shared_ptr<void> earlier_lock;
  if (files_.info(path_).kind == Kind::kMissing) {
    files_.rename(staging_, path_);
  } else {
    // The run that has put it there may still be tidying up.
    earlier_lock = files_.try_lock(path_);
    if (!earlier_lock) refuse_second_run(path_);
    remove_replaced();
    const bool is_swapped = files_.exchange(staging_, path_);
    files_.rename(is_swapped ? staging_ : path_, replaced_);
    if (!is_swapped) files_.rename(staging_, path_);
  }
  files_.sync_folder(path_.substr(0, path_.rfind('/') + 1));
  files_.remove(join_path(path_, mark_name_));
  remove_replaced();
}

}  // namespace headrace
