// A folder of Parquet files that appears whole or not at all, and whose writing can go on after a
// crash. docs/formats.md has the layout.
//
// A store has no lock, and a request may land long after the check that allowed it. So a run there
// also looks after each change. If it may have harmed another run's files, it starts again or marks
// the folder as incomplete.
#pragma once

#include <memory>
#include <set>
#include <string>

#include "data/source.h"
#include "runtime/context.h"

namespace headrace {

class Output;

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

  /// Commits a file at a `place_for`. On a store, this and `commit` throw once another run has
  /// started anew or has finished. Threads may call it together.
  void add(Output& file) const;
  void commit();

 private:
  /// Throws an IoError at the first entry that is not of an output.
  void find_own(const std::string& folder, const std::string& prefix,
                std::vector<std::string>& found) const;
  std::set<std::string> parts() const;
  void remove_output(const std::string& folder) const;
  /// Leaves the folder marked and without parts, or returns false if another run got in the way.
  bool start_anew();

  void write_file(std::string_view name, std::string_view text) const;
  /// Empty if there is none.
  std::string read_file(std::string_view name) const;
  /// The label stays with the output, and the mark only until that is whole.
  std::string label() const;
  bool is_labelled() const;
  bool is_marked() const;

  void check_is_own() const;
  [[noreturn]] void give_way() const;
  /// Leaves a mark that no run goes on from.
  [[noreturn]] void spoil() const;

  Context& context_;
  std::string path_;
  FileSystem& files_;
  bool is_in_place_;
  std::string staging_;
  std::string replaced_;
  std::string_view mark_name_;
  std::string job_;
  std::string mark_;
  std::shared_ptr<void> lock_;
  std::set<std::string> finished_;
};

}  // namespace headrace
