#include "embedding/keys.h"

#include <utility>

#include "core/error.h"
#include "core/text.h"

namespace headrace {

void check_keys(Keys keys, KeyType type) {
  if (keys.size() == 0) return;
  if (keys.is_text() != (type == KeyType::kString)) {
    fail<DataError>("The keys are {}, but the table's are {}. Convert them, or set key_dtype.",
                    keys.is_text() ? "strings" : "integers",
                    keys.is_text() ? "integers" : "strings");
  }
  for (size_t i = 0; type != KeyType::kInt64 && i < keys.size(); ++i) {
    if (keys.is_text() && keys.text(i).size() > kLongestKey) {
      fail<DataError>("The key at index {} has {} bytes, and the limit is {}. Shorten or hash it.",
                      i, format_count(keys.text(i).size()), format_count(kLongestKey));
    }
    if (!keys.is_text() && !std::in_range<int32_t>(keys.number(i))) {
      fail<DataError>("The key at index {} is {}, which int32 cannot hold. Set key_dtype to int64.",
                      i, keys.number(i));
    }
  }
}

void KeyColumn::clear() {
  numbers.clear();
  lengths.clear();
  text.clear();
}

void KeyColumn::add(std::string_view key) {
  lengths.push_back(static_cast<uint16_t>(key.size()));
  text += key;
}

Keys KeyColumn::view(std::vector<std::string_view>& views) const {
  if (lengths.empty()) return numbers;
  views.clear();
  size_t offset = 0;
  for (const size_t length : lengths) {
    views.emplace_back(text.data() + std::exchange(offset, offset + length), length);
  }
  return views;
}

}  // namespace headrace
