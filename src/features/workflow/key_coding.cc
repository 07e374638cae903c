#include "features/workflow/key_coding.h"

#include <arrow/type_traits.h>

#include <algorithm>
#include <charconv>

#include "core/hash.h"
#include "data/convert.h"
#include "data/row_codec.h"
#include "data/visit.h"
#include "storage/sorter.h"

namespace headrace {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;
constexpr std::string_view kNoInteger = "?";

bool fits(char form, const arrow::DataType& type) {
  if (form == 'u') return arrow::is_unsigned_integer(type.id());
  return form == 'i' && arrow::is_integer(type.id()) && type.id() != arrow::Type::UINT64;
}

void add_integer(char form, uint64_t value, TextWriter& out) {
  const uint64_t bytes = __builtin_bswap64(form == 'i' ? value ^ kSignBit : value);
  out.add({reinterpret_cast<const char*>(&bytes), sizeof bytes});
}

template <class T>
void add_parsed(char form, std::string_view text, TextWriter& out) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  // 007 is another category than 7.
  const bool is_plain = text == "0" || (text[0] != '0' && !text.starts_with("-0"));
  if (error != std::errc() || end != text.data() + text.size() || !is_plain)
    return out.add(kNoInteger);
  add_integer(form, value, out);
}

ArrayPointer encode_part(char form, const ArrayPointer& array, arrow::MemoryPool* pool) {
  if (form == 't') return as_text(array, pool);
  const auto rows = static_cast<size_t>(array->length());
  TextWriter out(rows, rows * 8, pool);
  if (fits(form, *array->type())) {
    const Presence present(*array);
    with_number_type(*array->type(), [&]<class T>(T) {
      const T* values = array->data()->GetValues<T>(1);
      for (int64_t i = 0; i < array->length(); ++i) {
        present(i) ? add_integer(form, static_cast<uint64_t>(values[i]), out)
                   : out.add_missing();  // NOLINT(*-signed-char-misuse)
      }
    });
    return out.finish(arrow::binary());
  }
  const KeyBatch texts(as_text(array, pool));
  for (size_t i = 0; i < rows; ++i) {
    if (texts[i].empty()) {
      out.add_missing();
    } else {
      form == 'i' ? add_parsed<int64_t>(form, texts[i], out)
                  : add_parsed<uint64_t>(form, texts[i], out);
    }
  }
  return out.finish(arrow::binary());
}

ArrayPointer decode_part(char form, const KeyBatch& keys, arrow::MemoryPool* pool) {
  if (form == 't') {
    TextWriter out(keys.size(), keys.bytes(), pool);
    for (size_t i = 0; i < keys.size(); ++i) {
      is_utf8(keys[i]) ? out.add_unless_empty(keys[i]) : out.add(printable(keys[i]));
    }
    return out.finish(arrow::utf8());
  }
  ArrayWriter out(keys.size(), keys.size() * 8, pool);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (keys[i].empty()) out.set_missing(i);
    out.values<uint64_t>()[i] =
        keys[i].empty() ? 0 : get_ordered(keys[i]) ^ (form == 'i' ? kSignBit : 0);
  }
  return out.finish(form == 'i' ? arrow::int64() : arrow::uint64(), keys.size());
}

}  // namespace

KeyBatch::KeyBatch(ArrayPointer array) : array_(std::move(array)), size_(array_->length()) {
  static constexpr int32_t kNoOffsets = 0;
  text_ = size_ == 0 ? TextColumn{.offsets = &kNoOffsets} : batch_of({array_}, size_).text(0);
}

char KeyCoding::form_for(std::span<const TypePointer> types) {
  const auto is_null = [](const TypePointer& type) {
    return item_type_of(type)->id() == arrow::Type::NA;
  };
  for (const char form : {'i', 'u'}) {
    const auto will_do = [&](const TypePointer& type) {
      return is_null(type) || fits(form, *item_type_of(type));
    };
    if (std::ranges::all_of(types, will_do) && !std::ranges::all_of(types, is_null)) return form;
  }
  return 't';
}

Reading KeyCoding::reading(size_t part, const arrow::DataType& type) const {
  return is_list(type) || fits(forms_.at(part), type) ? Reading::kNative : Reading::kText;
}

ArrayPointer KeyCoding::encode(const Arrays& parts, bool needs_all, arrow::MemoryPool* pool) const {
  Arrays encoded;
  for (size_t i = 0; i < parts.size(); ++i)
    encoded.push_back(encode_part(forms_.at(i), parts[i], pool));
  if (encoded.size() == 1) return encoded[0];
  const int64_t rows = encoded[0]->length();
  TextWriter out(rows, rows * 16 * parts.size(), pool);
  const RowEncoder encoder(encoded);
  std::string key;
  for (int64_t row = 0; row < rows; ++row) {
    const size_t missing =
        std::ranges::count_if(encoded, [&](const auto& part) { return part->IsNull(row); });
    key.clear();
    if (missing < (needs_all ? 1 : parts.size())) encoder.put(row, key);
    out.add_unless_empty(key);
  }
  return out.finish(arrow::binary());
}

Arrays KeyCoding::decode(const KeyBatch& keys, arrow::MemoryPool* pool) const {
  if (forms_.size() == 1) return {decode_part(forms_[0], keys, pool)};
  RowDecoder decoder(std::vector(forms_.size(), arrow::binary()));
  for (size_t i = 0; i < keys.size(); ++i) decoder.add(keys[i]);
  Arrays parts = decoder.finish();
  for (size_t i = 0; i < parts.size(); ++i)
    parts[i] = decode_part(forms_[i], KeyBatch(parts[i]), pool);
  return parts;
}

Pooled<uint64_t> hash_rows(const Arrays& parts, arrow::MemoryPool* pool) {
  Pooled<uint64_t> hashes(parts.at(0)->length(), pool);
  std::ranges::fill(hashes, 0);
  for (const ArrayPointer& part : parts) {
    const KeyBatch texts(as_text(part, pool));
    for (size_t i = 0; i < texts.size(); ++i) hashes[i] = hash_bytes(texts[i], hashes[i]);
  }
  return hashes;
}

}  // namespace headrace
