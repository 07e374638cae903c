#include "data/text_file.h"

#include "core/error.h"
#include "core/text.h"
#include "data/indexing.h"
#include "runtime/context.h"
#include "storage/derived_files.h"

namespace headrace {

void TextFile::refuse_changed_rows() const {
  fail<IoError>(
      "{} no longer holds the rows that it did. Open the data again once nothing writes to it.",
      quote(data->path));
}

void decode_files(Context& context, const std::string& description, std::vector<TextFile*> files) {
  std::erase_if(files, [](const TextFile* file) { return file->form.is_plain() || file->decoded; });
  uint64_t bytes = 0;
  for (const TextFile* file : files) bytes += file->data->info.size;
  if (files.empty()) return;
  const int workers = context.workers_within(context.budget().available(), kDecodingBytes);
  const Reservation reservation =
      context.budget().reserve(workers * kDecodingBytes, "decode " + description);
  ByteProgress progress(context.progress(), "Decoding " + description, bytes);
  // Files share scratch files, since there may be more of them than descriptors.
  std::vector<std::shared_ptr<File>> scratch(workers);
  context.parallel_for(files.size(), workers, [&](size_t i, int worker) {
    if (!scratch[worker]) scratch[worker] = context.scratch_file();
    TextFile& file = *files[i];
    const uint64_t begin = scratch[worker]->size();
    uint64_t end = begin;
    decode_text(
        *file.data->open(), file.form,
        [&](std::string_view text) {
          context.check_stop();
          scratch[worker]->write_at(end, std::as_bytes(std::span(text)));
          end += text.size();
          return true;
        },
        [&](uint64_t read) { progress.advance(read); });
    file.data->check_unchanged();
    file.decoded = slice_of_file(scratch[worker], begin, end - begin);
  });
  context.progress().end();
}

}  // namespace headrace
