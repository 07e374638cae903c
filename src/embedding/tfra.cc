#include "embedding/tfra.h"

#include <cstring>

#include "core/text.h"
#include "data/output.h"
#include "embedding/row_kernels.h"
#include "embedding/tfra_names.h"
#include "embedding/updates.h"

namespace headrace {
namespace {

// TFRA writes TensorFlow's string object as it lies in memory. A short string is inside it, after a
// byte that holds four times its length. Of a longer one it has only the address.
constexpr size_t kStringBytes = 24;
constexpr size_t kLongestString = 22;

size_t key_bytes(KeyType type) {
  return type == KeyType::kInt64 ? 8 : type == KeyType::kInt32 ? 4 : kStringBytes;
}

size_t keys_at_once(const RecordFormat& format, size_t buffer_size) {
  if (buffer_size == 0) fail<OptionError>("buffer_size is 0, but must be at least 1.");
  return std::min({buffer_size, kKeysAtOnce, RecordBlock::kMostBytes / (format.dim * 4)});
}

// The rows, or a slot.
struct Pair {
  std::string keys;
  std::string values;
  const Slot* slot = nullptr;
};

Pair pair_in(const std::string& folder, const std::string& stem, const Slot* slot) {
  return {join_path(folder, stem + "-keys"), join_path(folder, stem + "-values"), slot};
}

std::string encode_keys(const KeyColumn& column, KeyType type) {
  std::vector<std::string_view> texts;
  const Keys keys = column.view(texts);
  const size_t width = key_bytes(type);
  std::string bytes(keys.size() * width, '\0');
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!keys.is_text()) {
      std::memcpy(&bytes[i * width], &column.numbers[i], width);
      continue;
    }
    if (keys.text(i).size() > kLongestString) {
      fail<DataError>("Key {} has {} bytes, and TFRA's files hold at most {}. Use save instead.",
                      quote(keys.text(i)), keys.text(i).size(), kLongestString);
    }
    bytes[i * width] = static_cast<char>(keys.text(i).size() * 4);
    keys.text(i).copy(&bytes[i * width + 1], kLongestString);
  }
  return bytes;
}

std::string encode_values(const RecordFormat& format, const RecordBlock& block, const Slot* slot) {
  std::string bytes(block.keys.size() * format.row_bytes, '\0');
  for (size_t i = 0; i < block.keys.size(); ++i) {
    const std::byte* record = &block.records[i * format.bytes];
    auto* out = reinterpret_cast<std::byte*>(&bytes[i * format.row_bytes]);
    if (slot == nullptr) {
      std::memcpy(out, record, format.row_bytes);
    } else {
      store_row(format.value_type, format.dim,
                reinterpret_cast<const float*>(record + slot->offset), nullptr, out);
    }
  }
  return bytes;
}

void write_pairs(const Table::Pause& pause, FileSystem& files, const std::vector<Pair>& pairs,
                 size_t buffer_size) {
  Table& table = pause.table();
  const RecordFormat& format = table.format();
  const Reservation uploads = pause.alone([&] {
    return table.backend().reserve(files.is_remote() ? kUploadBytes : 0, "upload a table");
  });
  std::vector<std::unique_ptr<Output>> keys;
  std::vector<std::unique_ptr<Output>> values;
  for (const Pair& pair : pairs) {
    keys.push_back(Output::open(files, pair.keys));
    values.push_back(Output::open(files, pair.values));
  }
  pause.scan({.most_keys = keys_at_once(format, buffer_size)}, [&](const RecordBlock& block) {
    const std::string encoded = encode_keys(block.keys, format.key_type);
    for (size_t i = 0; i < pairs.size(); ++i) {
      keys[i]->write(encoded);
      values[i]->write(encode_values(format, block, pairs[i].slot));
    }
  });
  std::vector<Output*> all;
  for (size_t i = 0; i < pairs.size(); ++i) all.insert(all.end(), {keys[i].get(), values[i].get()});
  commit_together(all);
}

class PairReader {
 public:
  PairReader(FileSystem& files, const Pair& pair, const RecordFormat& format, size_t at_once)
      : format_(format),
        slot_(pair.slot),
        at_once_(at_once),
        keys_(files.open(pair.keys)),
        values_(files.open(pair.values)),
        count_(keys_->size() / key_bytes(format.key_type)) {
    if (keys_->size() % key_bytes(format.key_type) != 0 ||
        values_->size() != count_ * format.row_bytes) {
      fail<DataError>(
          "{} has {} bytes and {} has {}, which does not suit {} keys with rows of {} {} values. "
          "Make the table with the key_dtype, value_dtype and dim that they were written with.",
          quote(pair.keys), format_count(keys_->size()), quote(pair.values),
          format_count(values_->size()), format.options.key_dtype, format.dim,
          format.options.value_dtype);
    }
    for (uint64_t i = 0; format.key_type == KeyType::kString && i < count_; i += at_once_) {
      read_keys(i);
    }
  }

  void add_to(Table& table, Call& call) {
    std::vector<std::byte> stored;
    std::vector<float> rows;
    for (uint64_t first = 0; first < count_; first += at_once_) {
      call.check_stop();
      const Keys keys = read_keys(first);
      rows.resize(keys.size() * format_.dim);
      const bool is_plain = format_.value_type == ValueType::kFloat32;
      stored.resize(is_plain ? 0 : keys.size() * format_.row_bytes);
      values_->read_at(first * format_.row_bytes,
                       is_plain ? std::as_writable_bytes(std::span(rows)) : std::span(stored));
      if (!is_plain) read_row(format_.value_type, rows.size(), stored.data(), rows.data());
      slot_ == nullptr ? upsert_rows(table, call, keys, rows)
                       : set_slot(table, call, keys, *slot_, rows);
    }
  }

 private:
  Keys read_keys(uint64_t first) {
    const size_t count = std::min<uint64_t>(at_once_, count_ - first);
    const size_t width = key_bytes(format_.key_type);
    numbers_.resize(divide_up(count * width, sizeof(int64_t)));
    keys_->read_at(first * width, std::as_writable_bytes(std::span(numbers_)).first(count * width));
    if (format_.key_type == KeyType::kInt64) return numbers_;
    if (format_.key_type == KeyType::kInt32) {
      narrow_.resize(count);
      std::memcpy(narrow_.data(), numbers_.data(), count * width);
      return narrow_;
    }
    texts_.clear();
    for (size_t i = 0; i < count; ++i) {
      const char* object = reinterpret_cast<const char*>(numbers_.data()) + i * width;
      const auto head = static_cast<uint8_t>(object[0]);
      if (head % 4 != 0 || head / 4 > kLongestString) {
        fail<DataError>(
            "{}, key {}: its text is not in the file, since TFRA saves only the address of a key "
            "of more than {} bytes. Take the table from TensorFlow's own checkpoint, and upsert "
            "it.",
            quote(keys_->name()), first + i + 1, kLongestString);
      }
      texts_.emplace_back(object + 1, head / 4);
    }
    return texts_;
  }

  const RecordFormat& format_;
  const Slot* slot_;
  size_t at_once_;
  std::shared_ptr<File> keys_;
  std::shared_ptr<File> values_;
  uint64_t count_;
  std::vector<int64_t> numbers_;
  std::vector<int32_t> narrow_;
  std::vector<std::string_view> texts_;
};

// All are checked before the first changes the table.
void read_pairs(Table& table, Call& call, FileSystem& files, const std::vector<Pair>& pairs,
                size_t buffer_size) {
  const size_t at_once = keys_at_once(table.format(), buffer_size);
  for (const Pair& pair : pairs) const PairReader check(files, pair, table.format(), at_once);
  for (const Pair& pair : pairs)
    PairReader(files, pair, table.format(), at_once).add_to(table, call);
  table.backend().end_write(call, false);
}

// Those that TFRA has too, with a value for each of the row's.
std::vector<const Slot*> shared_slots(Table& table, const TfraNames& names) {
  std::vector<const Slot*> slots;
  std::vector<std::string> known;
  for (const Slot& slot : table.format().slots) {
    if (slot.count != table.format().dim) {
      table.context().progress().warn("TFRA has no row-wise Adagrad, so its state is left out.");
      continue;
    }
    slots.push_back(&slot);
    known.emplace_back(slot.name);
  }
  for (const auto& [slot, variable] : names.slots) {
    if (std::ranges::count(known, slot) > 0) continue;
    fail<OptionError>("slots names {}, but the optimizer's are: {}.", quote(slot),
                      known.empty() ? "none" : quote_list(known));
  }
  return slots;
}

std::optional<std::string> stated_name(const TfraNames& names, const Slot& slot) {
  const auto found = names.slots.find(std::string(slot.name));
  return found == names.slots.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

void write_tfra_pair(Table& table, std::string path, size_t buffer_size) {
  FileSystem& files = table.context().files_for(path);
  const ForkDelay delay;
  write_pairs(Table::Pause(table), files, {{path + ".keys", path + ".values"}}, buffer_size);
}

void read_tfra_pair(Table& table, std::string path, size_t buffer_size) {
  FileSystem& files = table.context().files_for(path);
  table.write(kKeysAtOnce, [&](Call& call) {
    read_pairs(table, call, files, {{path + ".keys", path + ".values"}}, buffer_size);
  });
}

void write_tfra_folder(Table& table, std::string folder, const TfraNames& names) {
  if (names.name.empty()) fail<OptionError>("name is empty. Give that of TFRA's variable.");
  FileSystem& files = table.context().files_for(folder);
  const ForkDelay delay;
  const Table::Pause pause(table);
  const TfraFolder before(folder, files.list(folder));
  std::vector<Pair> pairs;
  const auto add = [&](const std::string& variable, const Slot* slot) {
    const std::string stem = tfra_stem(variable);
    pairs.push_back(pair_in(folder, stem, slot));
    if (!before.has(variable) || before.stems_of(variable) == std::vector{stem}) return;
    fail<DataError>("{} has other shards of {}, which TFRA would load too. Name another folder.",
                    quote(folder), quote(variable));
  };
  add(names.name, nullptr);
  for (const Slot* slot : shared_slots(table, names)) {
    add(stated_name(names, *slot).value_or(fmt::format("{}/{}", names.name, slot->name)), slot);
  }
  if (pairs.size() > 1 && table.format().value_type == ValueType::kFloat16) {
    table.context().progress().warn(
        "TFRA keeps the optimizer's state in float16 too, where small values become 0 and the next "
        "steps far too large. To go on training, use save.");
  }
  write_pairs(pause, files, pairs, SIZE_MAX);
}

void read_tfra_folder(Table& table, std::string folder, const TfraNames& names) {
  FileSystem& files = table.context().files_for(folder);
  if (files.info(folder).kind != FileInfo::Kind::kFolder) {
    fail<IoError>("{} is no folder. Name one that TFRA's FileSystemSaver wrote.", quote(folder));
  }
  const TfraFolder found(folder, files.list(folder));
  const std::string name = names.name.empty() ? found.only_variable() : names.name;
  table.write(kKeysAtOnce, [&](Call& call) {
    std::vector<Pair> pairs;
    const auto add = [&](const std::string& variable, const Slot* slot) {
      for (const std::string& stem : found.stems_of(variable))
        pairs.push_back(pair_in(folder, stem, slot));
    };
    add(name, nullptr);
    for (const Slot* slot : shared_slots(table, names)) {
      auto variable = stated_name(names, *slot);
      if (!variable) variable = found.find_slot(name, slot->name);
      if (variable) {
        add(*variable, slot);
      } else {
        table.context().progress().warn(
            fmt::format("{} has no slot '{}' of {}, so that starts afresh. If it has another name, "
                        "give it in slots.",
                        quote(folder), slot->name, quote(name)));
      }
    }
    read_pairs(table, call, files, pairs, SIZE_MAX);
  });
}

}  // namespace headrace
