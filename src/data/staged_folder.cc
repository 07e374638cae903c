#include "data/staged_folder.h"

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "core/hash.h"
#include "core/text.h"
#include "data/listing.h"
#include "data/output.h"

namespace headrace {
namespace {

using Kind = FileInfo::Kind;

constexpr std::string_view kMarkName = "_headrace.json";
constexpr std::string_view kMark = "{\"kind\": \"parquet\", \"version\": 1}\n";
constexpr std::string_view kJobName = "_headrace_job";

bool is_part(std::string_view name) {
  return matches("part-*.parquet", name.substr(name.rfind('/') + 1));
}

}  // namespace

StagedFolder::StagedFolder(Context& context, std::string path, const Source& source)
    : context_(context),
      path_(std::move(path)),
      files_(context.files_for(path_)),
      is_in_place_(is_object_store(path_)),
      job_name_(is_in_place_ ? kIncompleteName : kJobName) {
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
  if (std::ranges::any_of(names, is_part) && std::ranges::count(names, kMarkName) == 0) {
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
                                        name == kMarkName || name == job_name_;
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

// The marks stay, so that what a crash leaves is still known to be ours.
void StagedFolder::remove_output(const std::string& folder) const {
  std::vector<std::string> names;
  find_own(folder, "", names);
  for (const std::string& name : names) {
    if (name != kMarkName && name != job_name_) files_.remove(join_path(folder, name));
  }
}

void StagedFolder::write_file(std::string_view name, std::string_view text) const {
  const auto output = Output::open(files_, join_path(staging_, name));
  output->write(text);
  output->commit();
}

bool StagedFolder::is_marked() const {
  const std::string path = join_path(staging_, job_name_);
  return files_.info(path).kind == Kind::kFile && read_whole(*files_.open(path)) == job_;
}

void StagedFolder::check_is_own() const {
  if (!is_in_place_ || is_marked()) return;
  fail<IoError>("Another run has taken over {}, so this one stops. Give each its own output.",
                quote(path_));
}

void StagedFolder::begin(uint64_t job) {
  Communicator& comm = context_.comm();
  job_ = comm.broadcast(to_hex(job));
  if (comm.rank() == 0) {
    files_.make_folder(staging_);
    lock_ = files_.try_lock(staging_);
    if (!lock_) refuse_second_run(path_);
    if (!is_marked()) {
      write_file(job_name_, "");
      write_file(kMarkName, kMark);
      remove_output(staging_);
      files_.sync_folder(staging_);
      write_file(job_name_, job_);
    }
  }
  comm.barrier();
  if (!is_marked()) {
    check_is_own();
    fail<IoError>(
        "Rank {} does not see what rank 0 has written in {}. Choose a folder that all workers "
        "share.",
        comm.rank(), quote(staging_));
  }
  std::vector<std::string> names;
  find_own(staging_, "", names);
  std::ranges::copy_if(names, std::inserter(finished_, finished_.end()), is_part);
  comm.barrier();
  if (finished_.empty()) return;
  context_.progress().info(fmt::format("Resuming {} after {} finished file{}.", quote(path_),
                                       finished_.size(), finished_.size() == 1 ? "" : "s"));
}

void StagedFolder::commit() {
  context_.comm().barrier();
  if (context_.comm().rank() != 0) return;
  check_is_own();
  if (is_in_place_) return files_.remove(join_path(path_, job_name_));
  const auto remove_replaced = [&] {
    remove_output(replaced_);
    for (const std::string_view name : {kJobName, kMarkName})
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
  files_.remove(join_path(path_, job_name_));
  remove_replaced();
}

}  // namespace headrace
