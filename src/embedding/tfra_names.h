// Which files of a FileSystemSaver's folder belong to which variable.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// As it stands in a file's name.
std::string tfra_spelling(std::string variable);
/// The name of a variable's files before "-keys", when it is saved from one process.
std::string tfra_stem(const std::string& variable);

class TfraFolder {
 public:
  /// `path` is for messages.
  TfraFolder(std::string path, const std::vector<std::string>& file_names);

  bool has(const std::string& variable) const { return shards_.contains(tfra_spelling(variable)); }
  /// Those of all shards. Throws a DataError unless they are the whole of one save.
  std::vector<std::string> stems_of(const std::string& variable) const;

  /// The one variable that is no slot of another. Throws a DataError unless there is just one.
  std::string only_variable() const;
  /// The variable that holds this slot of `variable`. Throws a DataError if several may.
  std::optional<std::string> find_slot(const std::string& variable, std::string_view slot) const;

 private:
  struct Shard {
    std::string stem;
    std::pair<int, int> place;   // The device and the rank.
    std::pair<int, int> layout;  // How many there are of each.
  };

  std::vector<std::string> variables() const;
  std::string owner_of(const std::string& variable) const;

  std::string path_;
  std::map<std::string, std::vector<Shard>> shards_;
};

}  // namespace headrace
