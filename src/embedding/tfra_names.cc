#include "embedding/tfra_names.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "core/error.h"
#include "core/text.h"

namespace headrace {
namespace {

// Our name for a slot, and how TensorFlow's and Keras's optimizers end theirs.
constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kSlotEndings = {{
    {"accumulator", "_accumulator"},
    {"accumulator", "_Adagrad"},
    {"accumulator", "_Ftrl"},
    {"linear", "_linear"},
    {"linear", "_Ftrl_1"},
    {"m", "_m"},
    {"m", "_momentum"},
    {"m", "_Adam"},
    {"v", "_v"},
    {"v", "_velocity"},
    {"v", "_Adam_1"},
}};

bool take(std::string_view& text, std::string_view word, int& number) {
  if (!text.starts_with(word)) return false;
  const auto result = std::from_chars(text.data() + word.size(), text.data() + text.size(), number);
  text.remove_prefix(result.ptr - text.data());
  return result.ec == std::errc();
}

bool looks_like_slot(const std::string& variable) {
  return std::ranges::any_of(kSlotEndings,
                             [&](const auto& entry) { return variable.ends_with(entry.second); });
}

}  // namespace

std::string tfra_spelling(std::string variable) {
  std::ranges::replace(variable, '/', '_');
  return variable;
}

std::string tfra_stem(const std::string& variable) {
  return tfra_spelling(variable) + "_mht_1of1_rank0_size1";
}

TfraFolder::TfraFolder(std::string path, const std::vector<std::string>& file_names)
    : path_(std::move(path)) {
  for (const std::string& name : file_names) {
    const size_t cut = name.rfind("_mht_");
    if (cut == std::string::npos || name.starts_with('.')) continue;
    std::string_view rest = std::string_view(name).substr(cut);
    Shard shard{.layout = {1, 1}};
    if (!take(rest, "_mht_", shard.place.first) || !take(rest, "of", shard.layout.first)) continue;
    if (take(rest, "_rank", shard.place.second)) take(rest, "_size", shard.layout.second);
    if (rest != "-keys") continue;
    shard.stem = name.substr(0, name.size() - rest.size());
    shards_[name.substr(0, cut)].push_back(std::move(shard));
  }
}

std::vector<std::string> TfraFolder::variables() const {
  std::vector<std::string> names;
  for (const auto& [name, shards] : shards_) {
    if (owner_of(name).empty()) names.push_back(name);
  }
  return names;
}

std::vector<std::string> TfraFolder::stems_of(const std::string& variable) const {
  const auto found = shards_.find(tfra_spelling(variable));
  if (found == shards_.end()) {
    fail<DataError>("{} has no files of variable {}. Its variables are: {}.", quote(path_),
                    quote(variable), shards_.empty() ? "none" : quote_list(variables()));
  }
  const std::vector<Shard>& shards = found->second;
  std::vector<std::string> stems;
  std::set<std::pair<int, int>> places;
  for (const Shard& shard : shards) {
    if (shard.layout != shards[0].layout || !places.insert(shard.place).second) {
      fail<DataError>("{} mixes two saves: {} and {}. Remove the files of the older.", quote(path_),
                      quote(shards[0].stem), quote(shard.stem));
    }
    stems.push_back(shard.stem);
  }
  const auto [devices, ranks] = shards[0].layout;
  for (int rank = 0; rank < ranks; ++rank) {
    for (int device = 1; device <= devices; ++device) {
      if (places.contains({device, rank})) continue;
      fail<DataError>("{} lacks {}. Gather the files of all workers there.", quote(path_),
                      quote(fmt::format("{}_mht_{}of{}_rank{}_size{}-keys", found->first, device,
                                        devices, rank, ranks)));
    }
  }
  return stems;
}

// The variable with the longest name of which this one could be a slot, or "".
std::string TfraFolder::owner_of(const std::string& variable) const {
  std::string owner;
  for (const auto& [name, shards] : shards_) {
    const bool fits = variable.starts_with(name + "_") && looks_like_slot(variable);
    // Adam_1 is no slot of Adam.
    if (fits && name.size() > owner.size() && variable != name + "_1") owner = name;
  }
  return owner;
}

std::string TfraFolder::only_variable() const {
  const std::vector<std::string> names = variables();
  if (names.size() == 1) return names[0];
  if (names.empty()) {
    fail<DataError>(
        "{} has no file such as NAME_mht_1of1_rank0_size1-keys. Name the folder "
        "TFRADynamicEmbedding of a checkpoint or a saved model.",
        quote(path_));
  }
  fail<DataError>("{} has the variables {}. Set name to one of them.", quote(path_),
                  quote_list(names));
}

std::optional<std::string> TfraFolder::find_slot(const std::string& variable,
                                                 std::string_view slot) const {
  std::vector<std::string> found;
  for (const auto& [name, shards] : shards_) {
    const auto is_this_slot = [&, &own = name](const auto& entry) {
      return entry.first == slot && own.ends_with(entry.second);
    };
    if (std::ranges::any_of(kSlotEndings, is_this_slot) &&
        owner_of(name) == tfra_spelling(variable)) {
      found.push_back(name);
    }
  }
  if (found.size() > 1) {
    fail<DataError>("In {}, slot '{}' could be any of {}. Name it in slots.", quote(path_), slot,
                    quote_list(found));
  }
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

}  // namespace headrace
