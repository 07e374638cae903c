// A folder of Parquet files that appears whole or not at all, and whose writing can go on after a
// crash. docs/formats.md has the layout.
#pragma once

#include <memory>
#include <set>
#include <string>

#include "data/source.h"
#include "runtime/context.h"

namespace headrace {

/// Every rank makes one, writes files of its own, and calls `commit`.
class StagedFolder {
 public:
  /// Refuses a folder that holds anything but an earlier output, or that `source` reads.
  StagedFolder(Context& context, std::string path, const Source& source);

  /// Keeps what an unfinished run has written if that had the same `job`, which counts on rank 0.
  void begin(uint64_t job);

  /// "part-00007.parquet"
  static std::string part_name(size_t index);
  FileSystem& files() const { return files_; }
  /// Where to write the file that will be `name` in the folder. It must appear there whole.
  std::string place_for(const std::string& name) const { return join_path(staging_, name); }
  /// The names of the files that were finished before `begin`.
  const std::set<std::string>& finished() const { return finished_; }

  /// A store has no lock, so there this throws once another job has begun, or any has finished.
  void check_is_own() const;
  void commit();

 private:
  /// Throws an IoError at the first entry that is not of an output.
  void find_own(const std::string& folder, const std::string& prefix,
                std::vector<std::string>& found) const;
  void remove_output(const std::string& folder) const;
  void write_file(std::string_view name, std::string_view text) const;
  bool is_marked() const;

  Context& context_;
  std::string path_;
  FileSystem& files_;
  bool is_in_place_;
  std::string staging_;
  std::string replaced_;
  std::string_view job_name_;
  std::string job_;
  std::shared_ptr<void> lock_;
  std::set<std::string> finished_;
};

}  // namespace headrace
