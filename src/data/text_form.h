// From the bytes of a text file, compressed or in another encoding, to UTF-8.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/budget.h"
#include "storage/file_system.h"

namespace headrace {

/// What `decode_text` holds, with room for the window of zstd's highest usual level.
constexpr size_t kDecodingBytes = 11 * kMiB;

struct TextForm {
  std::string compression;  ///< Empty, "gzip", "zstd", "bzip2" or "lz4".
  std::string encoding;     ///< Empty for bytes that are taken as they are.

  bool is_plain() const { return compression.empty() && encoding.empty(); }
};

/// The system's name for an encoding, in lower case. Throws an OptionError if it has none.
std::string known_encoding(const std::string& name);

/// Looks at the start of the file. Throws a DataError if that is no text. `encoding` is the one
/// that the user has stated, if any.
TextForm find_text_form(const File& file, const std::string& encoding);

/// Gives `take` the file's text, a part at a time, for as long as that returns true. Tells
/// `on_read` of the bytes that it takes from the file.
void decode_text(const File& file, const TextForm& form,
                 const std::function<bool(std::string_view)>& take,
                 const std::function<void(uint64_t)>& on_read = {});

/// Appends `text` in UTF-8: as it is if it is that already, and otherwise read as Windows-1252.
void append_as_utf8(std::string_view text, std::string& out);

}  // namespace headrace
