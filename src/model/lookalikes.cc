#include "model/lookalikes.h"

#include <fmt/core.h>

#include <bit>
#include <map>

#include "core/text.h"
#include "features/feature.h"

namespace headrace {
namespace {

struct Folded {
  std::u32string plain;
  /// With one placeholder for any accented letter, since there are no tables here to compose them.
  std::u32string rough;
  bool has_separate_accents = false;
};

// Bytes that are not UTF-8 give some character or other, which is enough for a comparison.
std::u32string decode_utf8(std::string_view text) {
  std::u32string decoded;
  for (const unsigned char byte : text) {
    const int ones = std::countl_one(byte);
    if (ones == 1 && !decoded.empty()) {
      decoded.back() = decoded.back() << 6 | (byte & 0x3FU);
    } else {
      decoded += static_cast<char32_t>(byte & 0xFFU >> ones);
    }
  }
  return decoded;
}

Folded fold(std::string_view text) {
  constexpr char32_t kAccented = 0;
  if (text.size() > 1 && text.back() == '.') text.remove_suffix(1);
  Folded folded;
  for (char32_t c : decode_utf8(text)) {
    if (c == 0xA0 || c == 0x202F) c = ' ';  // The no-break spaces.
    if (c >= 0xFF01 && c <= 0xFF5E) c -= 0xFF01 - '!';
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    folded.plain += c;
    if (c >= 0x300 && c < 0x370 && !folded.rough.empty()) {
      folded.rough.back() = kAccented;
      folded.has_separate_accents = true;
    } else {
      folded.rough += (c >= 0xC0 && c < 0x250) || (c >= 0x1E00 && c < 0x1F00) ? kAccented : c;
    }
  }
  return folded;
}

}  // namespace

std::optional<std::string> find_lookalikes(const std::string& column,
                                           std::span<const std::string> values) {
  std::multimap<std::u32string, std::pair<Folded, const std::string*>> seen;
  for (const std::string& value : values) {
    // Single letters are often codes, in which case matters. Long values may have been cut.
    if (value.size() < 2 || value.size() >= kMaxCategoryBytes) continue;
    const Folded folded = fold(value);
    for (auto [at, end] = seen.equal_range(folded.rough); at != end; ++at) {
      const auto& [other, text] = at->second;
      if (other.plain != folded.plain && other.has_separate_accents == folded.has_separate_accents)
        continue;
      return fmt::format(
          "Column {} holds both {} and {}, which are spelled differently and so stay "
          "apart. If they mean the same, give them one spelling.",
          quote(column), quote(*text), quote(value));
    }
    seen.emplace(folded.rough, std::pair{folded, &value});
  }
  return std::nullopt;
}

}  // namespace headrace
