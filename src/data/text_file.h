// A text file that can be read from any offset, even if it is compressed.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "data/listing.h"
#include "data/text_form.h"

namespace headrace {

class Context;

struct TextFile {
  const DataFile* data = nullptr;
  TextForm form;
  /// The text, in scratch, of a file whose form is not plain.
  std::shared_ptr<File> decoded;

  std::shared_ptr<File> open() const { return decoded ? decoded : data->open(); }
  uint64_t size() const { return decoded ? decoded->size() : data->info.size; }

  /// For a reader that finds fewer rows than the index did.
  [[noreturn]] void refuse_changed_rows() const;
};

/// Fills in `decoded` where a file needs it. Such a file can be read only from its start.
void decode_files(Context& context, const std::string& description, std::vector<TextFile*> files);

template <class F>
void decode_files(Context& context, const std::string& description, std::span<F> files) {
  std::vector<TextFile*> all;
  all.reserve(files.size());
  for (TextFile& file : files) all.push_back(&file);
  decode_files(context, description, std::move(all));
}

}  // namespace headrace
