// The values of one or several columns as keys: bytes that are equal if the values are.
#pragma once

#include <span>
#include <string>

#include "features/workflow/arrays.h"

namespace headrace {

/// A view of keys, valid while it lives. The empty key stands for a missing value.
class KeyBatch {
 public:
  /// Of strings or binary values.
  explicit KeyBatch(ArrayPointer array);

  size_t size() const { return size_; }
  size_t bytes() const { return text_.offsets[size_] - text_.offsets[0]; }
  std::string_view operator[](size_t i) const {
    return text_.is_missing(i) ? std::string_view() : text_[i];
  }

 private:
  ArrayPointer array_;
  TextColumn text_;
  size_t size_;
};

/// Has a letter for each part of a key: 'i' and 'u' for eight bytes that sort as signed and
/// unsigned integers do, and 't' for text in the spelling of Reading::kText. Any type can be given
/// any form: what is no such integer becomes a key that no integer has.
class KeyCoding {
 public:
  explicit KeyCoding(std::string forms) : forms_(std::move(forms)) {}
  /// The form for a part whose values come from columns of these types.
  static char form_for(std::span<const TypePointer> types);

  const std::string& forms() const { return forms_; }
  /// How to read a column of that type for `encode`.
  Reading reading(size_t part, const arrow::DataType& type) const;

  /// A tuple is missing if all its parts are or, with `needs_all`, if any is.
  ArrayPointer encode(const Arrays& parts, bool needs_all, arrow::MemoryPool* pool) const;
  /// An int64, uint64 or string array for each part.
  Arrays decode(const KeyBatch& keys, arrow::MemoryPool* pool) const;

 private:
  std::string forms_;
};

/// The hash of docs/operators.md. `parts` are read as kText, or are the items of lists.
Pooled<uint64_t> hash_rows(const Arrays& parts, arrow::MemoryPool* pool);

}  // namespace headrace
