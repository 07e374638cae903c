#include "data/text_form.h"

#include <arrow/util/compression.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "data/arrow_status.h"
#include "data/file_source.h"

namespace headrace {
namespace {

using namespace std::string_view_literals;
using Take = std::function<bool(std::string_view)>;
using OnRead = std::function<void(uint64_t)>;

constexpr size_t kFirstRead = 64 * kKiB;
constexpr size_t kLargestRead = kMiB;
constexpr size_t kStartBytes = 1024;

struct Codec {
  std::string_view magic;
  std::string_view name;
  arrow::Compression::type type;
};

constexpr std::array<Codec, 4> kCodecs = {{
    {"\x1F\x8B", "gzip", arrow::Compression::GZIP},
    {"\x28\xB5\x2F\xFD", "zstd", arrow::Compression::ZSTD},
    {"BZh91AY", "bzip2", arrow::Compression::BZ2},
    {"\x04\x22\x4D\x18", "lz4", arrow::Compression::LZ4_FRAME},
}};

class Converter {
 public:
  explicit Converter(const std::string& encoding) : state_(iconv_open("UTF-8", encoding.c_str())) {}
  Converter(const Converter&) = delete;
  Converter& operator=(const Converter&) = delete;
  ~Converter() {
    if (exists()) iconv_close(state_);
  }

  bool exists() const { return reinterpret_cast<intptr_t>(state_) != -1; }
  /// Whether the text so far ends with a whole character.
  bool is_complete() const { return pending_.empty(); }
  uint64_t line() const { return line_; }

  /// Nothing if the bytes are not in the encoding.
  std::optional<std::string_view> convert(std::string_view bytes) {
    pending_ += bytes;
    out_.resize(4 * pending_.size());
    char* from = pending_.data();
    char* to = out_.data();
    size_t left = pending_.size();
    size_t room = out_.size();
    const bool valid = iconv(state_, &from, &left, &to, &room) != SIZE_MAX || errno != EILSEQ;
    pending_.erase(0, pending_.size() - left);
    const std::string_view text(out_.data(), out_.size() - room);
    line_ += std::ranges::count(text, '\n');
    return valid ? std::optional(text) : std::nullopt;
  }

 private:
  iconv_t state_;
  std::string pending_;
  std::string out_;
  uint64_t line_ = 1;
};

// Reads grow, since most callers want only the start. Returns whether it reached the end.
bool read_all(const File& file, const OnRead& on_read, const Take& take) {
  std::string bytes;
  const uint64_t size = file.size();
  for (uint64_t offset = 0; offset < size; offset += bytes.size()) {
    bytes.resize(std::min(size - offset, std::clamp<uint64_t>(offset, kFirstRead, kLargestRead)));
    file.read_at(offset, std::as_writable_bytes(std::span(bytes)));
    if (on_read) on_read(bytes.size());
    if (!take(bytes)) return false;
  }
  return true;
}

bool decompress_all(const File& file, const std::string& compression, const OnRead& on_read,
                    const Take& take) {
  if (compression.empty()) return read_all(file, on_read, take);
  const std::string action = fmt::format("read {} as {}", quote(file.name()), compression);
  const auto type = std::ranges::find(kCodecs, compression, &Codec::name)->type;
  const auto codec = check(arrow::util::Codec::Create(type), action);
  const auto stream = check(codec->MakeDecompressor(), action);
  std::string out(kFirstRead, '\0');
  const bool whole = read_all(file, on_read, [&](std::string_view in) {
    for (bool full = false; !in.empty() || (full && !stream->IsFinished());) {
      // A file may be several compressed ones, end to end.
      if (stream->IsFinished()) check(stream->Reset(), action);
      const auto done =
          check(stream->Decompress(std::ssize(in), reinterpret_cast<const uint8_t*>(in.data()),
                                   std::ssize(out), reinterpret_cast<uint8_t*>(out.data())),
                action);
      in.remove_prefix(done.bytes_read);
      full = done.bytes_written == std::ssize(out);
      if (!take(std::string_view(out).substr(0, done.bytes_written))) return false;
    }
    return true;
  });
  if (whole && !stream->IsFinished()) {
    fail<DataError>("Cannot {}: it is cut short. Write or copy it again.", action);
  }
  return whole;
}

// Without a byte order mark, UTF-16 shows in the zero byte of each separator and line end.
std::string wide_encoding(std::string_view start) {
  if (start.starts_with("\xFF\xFE\0\0"sv)) return "utf-32le";
  if (start.starts_with("\0\0\xFE\xFF"sv)) return "utf-32be";
  if (start.starts_with("\xFF\xFE")) return "utf-16le";
  if (start.starts_with("\xFE\xFF")) return "utf-16be";
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == '\0' ? 1 : 0;
  if (zeros[0] == 0 && 4 * zeros[1] > start.size()) return "utf-16le";
  if (zeros[1] == 0 && 4 * zeros[0] > start.size()) return "utf-16be";
  return "";
}

void refuse_other_formats(const File& file, std::string_view start) {
  struct Signature {
    std::string_view magic;
    std::string_view form;
    std::string_view way_out;
  };
  static constexpr std::string_view kExport = "Save it as CSV or as Parquet.";
  static constexpr std::array<Signature, 7> kSignatures = {{
      {"\xFD\x37zXZ", "compressed with xz", "Decompress it, or use gzip or zstd."},
      {"PK\x03\x04", "a zip archive or an Excel workbook", "Unpack it, or save it as CSV."},
      {"\xD0\xCF\x11\xE0", "an Excel workbook", kExport},
      {"ARROW1\0"sv, "an Arrow IPC (Feather) file", kExport},
      {"{\"", "JSON", kExport},
      {"PARE\x15", "encrypted Parquet", "Write it without encryption."},
      {"PAR1\x15", "Parquet without its footer",
       "It is cut short or compressed as a whole: write it again, or decompress it."},
  }};
  if (start.starts_with("PAR1") && parquet_footer_size(file)) {
    fail<DataError>(
        "{} is Parquet, but the first file of the table is not. Choose the files of "
        "one kind with a glob such as '*.parquet'.",
        quote(file.name()));
  }
  for (const Signature& signature : kSignatures) {
    if (start.starts_with(signature.magic)) {
      fail<DataError>("{} is {}, which cannot be read. {}", quote(file.name()), signature.form,
                      signature.way_out);
    }
  }
}

}  // namespace

std::string known_encoding(const std::string& name) {
  const std::string lower = in_lower_case(name);
  // Python writes latin-1 and utf-16-le.
  std::string bare = lower;
  std::erase_if(bare, [](char c) { return c == '-' || c == '_'; });
  if (bare == "utf8" || bare == "utf8sig") return "utf-8";
  for (const std::string& spelling : {lower, bare}) {
    const bool plain = !spelling.empty() && spelling.find('/') == std::string::npos;
    if (plain && Converter(spelling).exists()) return spelling;
  }
  fail<OptionError>("encoding is {}, which this system does not know. 'iconv -l' lists the others.",
                    quote(name));
}

TextForm find_text_form(const File& file, const std::string& encoding) {
  std::string start(std::min<uint64_t>(file.size(), kStartBytes), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  TextForm form;
  for (const Codec& codec : kCodecs) {
    if (start.starts_with(codec.magic)) form.compression = codec.name;
  }
  if (!form.compression.empty()) {
    start.clear();
    decompress_all(file, form.compression, {}, [&](std::string_view bytes) {
      start += bytes.substr(0, kStartBytes - start.size());
      return start.size() < kStartBytes;
    });
  }
  refuse_other_formats(file, start);
  form.encoding = encoding.empty() ? wide_encoding(start) : encoding == "utf-8" ? "" : encoding;
  if (form.encoding.empty() && start.find('\0') != std::string::npos) {
    fail<DataError>(
        "{} holds zero bytes, so it is not text, or is an archive. If it is UTF-16, set {}.",
        quote(file.name()), option_and_flag("encoding"));
  }
  return form;
}

void decode_text(const File& file, const TextForm& form, const Take& take, const OnRead& on_read) {
  if (form.encoding.empty()) {
    decompress_all(file, form.compression, on_read, take);
    return;
  }
  Converter converter(form.encoding);
  const auto refuse = [&] {
    fail<DataError>("{}, line {}: the text is not valid {}. Correct it, or set {}.",
                    quote(file.name()), converter.line(), form.encoding,
                    option_and_flag("encoding"));
  };
  if (!converter.exists()) refuse();
  const bool whole = decompress_all(file, form.compression, on_read, [&](std::string_view bytes) {
    const auto text = converter.convert(bytes);
    if (!text) refuse();
    return take(text.value_or(""));
  });
  if (whole && !converter.is_complete()) refuse();
}

void append_as_utf8(std::string_view text, std::string& out) {
  if (is_utf8(text)) {
    out += text;
    return;
  }
  // Where it differs from Latin-1. The five unassigned bytes keep their values, as in browsers.
  static constexpr std::u16string_view kFrom0x80 =
      u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8DŽ\x8F\x90‘’“”•–—˜™š›œ\x9DžŸ";
  static_assert(kFrom0x80.size() == 32);
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const unsigned code = byte >= 0x80 && byte < 0xA0 ? kFrom0x80[byte - 0x80] : byte;
    if (code >= 0x800) {
      out += static_cast<char>(0xE0 | code >> 12);
      out += static_cast<char>(0x80 | (code >> 6 & 0x3F));
    } else if (code >= 0x80) {
      out += static_cast<char>(0xC0 | code >> 6);
    }
    out += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3F));
  }
}

}  // namespace headrace
