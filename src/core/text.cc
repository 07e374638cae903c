#include "core/text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "core/error.h"

namespace headrace {
namespace {

char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c | 0x20) : c; }

// Length of the UTF-8 character that starts `text`, or 0 if none does.
size_t character_size(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  if (byte(0) < 0x80) return 1;
  if (byte(0) < 0xC2 || byte(0) > 0xF4) return 0;
  const size_t size = byte(0) < 0xE0 ? 2 : byte(0) < 0xF0 ? 3 : 4;
  if (text.size() < size) return 0;
  uint32_t code = byte(0) & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3FU);
  }
  const bool overlong = (size == 3 && code < 0x800) || (size == 4 && code < 0x10000);
  const bool surrogate = code >= 0xD800 && code < 0xE000;
  return overlong || surrogate || code > 0x10FFFF ? 0 : size;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (lower(c) != lower(b[j - 1]) ? 1 : 0);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const size_t size = character_size(text);
    const auto first = static_cast<unsigned char>(text[0]);
    const bool c1_control =
        size == 2 && first == 0xC2 && static_cast<unsigned char>(text[1]) < 0xA0;
    const bool plain = size > 0 && first >= 0x20 && first != 0x7F && !c1_control;
    if (plain) {
      out += text.substr(0, size);
    } else if (first == '\n' || first == '\t') {
      out += first == '\n' ? "\\n" : "\\t";
    } else {
      out += fmt::format("\\x{:02x}", first);
    }
    text.remove_prefix(plain ? size : 1);
  }
  return out;
}

std::string quote(std::string_view text) {
  constexpr size_t kMost = 200;
  return fmt::format("'{}{}'", printable(text.substr(0, kMost)), text.size() > kMost ? "..." : "");
}

std::string quote_list(std::span<const std::string> items, size_t most) {
  std::string out;
  for (size_t i = 0; i < std::min(most, items.size()); ++i) {
    out += (i > 0 ? ", " : "") + quote(items[i]);
  }
  if (items.size() > most) out += fmt::format(" and {} more", items.size() - most);
  return out;
}

std::string suggest(std::string_view name, std::span<const std::string> candidates) {
  const std::string* nearest = nullptr;
  size_t least = name.size() / 3 + 2;
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(name.substr(0, 256), candidate.substr(0, 256));
    if (distance < least && distance < std::max(name.size(), candidate.size())) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest ? fmt::format(" Did you mean {}?", quote(*nearest)) : "";
}

bool matches(std::string_view pattern, std::string_view text) {
  size_t p = 0;
  size_t t = 0;
  size_t after_star = std::string_view::npos;
  size_t retry = 0;
  while (t < text.size()) {
    if (p < pattern.size() && pattern[p] == '*') {
      after_star = ++p;
      retry = t;
    } else if (p < pattern.size() && (pattern[p] == '?' || pattern[p] == text[t])) {
      t += pattern[p++] == '?' ? std::max<size_t>(1, character_size(text.substr(t))) : 1;
    } else if (after_star != std::string_view::npos) {
      p = after_star;
      t = ++retry;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', p) == std::string_view::npos;
}

std::string option_and_flag(std::string_view option) {
  std::string flag(option);
  std::ranges::replace(flag, '_', '-');
  return fmt::format("{} (--{})", option, flag);
}

std::pair<std::string, std::string> split_entry(std::string_view option, std::string_view entry) {
  const size_t colon = entry.rfind(':');
  if (colon == std::string_view::npos) {
    fail<OptionError>("{} holds {}, but each entry must be a name, a colon and a value.", option,
                      quote(entry));
  }
  return {std::string(entry.substr(0, colon)), std::string(entry.substr(colon + 1))};
}

std::string in_lower_case(std::string text) {
  for (char& c : text) c = lower(c);
  return text;
}

std::string in_capitals(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c & ~0x20) : c;
  return text;
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const size_t size = character_size(text);
    if (size == 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned byte = 0;
    const char* digits = text.data() + i + 1;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    plain += escaped ? static_cast<char>(byte) : text[i];
    i += escaped ? 2 : 0;
  }
  return plain;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    parts.emplace_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

uint64_t parse_bytes(std::string_view option, std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit;
  for (const char c : text.substr(end - text.data())) {
    if (c != ' ') unit += lower(c);
  }
  double scale = unit.empty() || unit == "b" ? 1 : 0;
  if (const size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1) {
    const std::string rest = unit.substr(1);
    if (rest == "b") scale = std::pow(1000.0, power);
    if (rest.empty() || rest == "i" || rest == "ib") scale = std::pow(1024.0, power);
  }
  const double bytes = number * scale;
  if (error != std::errc() || !(bytes >= 1 && bytes < 0x1p62)) {
    fail<OptionError>("{} is {}, but must be a size such as 512MiB or 2GiB.", option, quote(text));
  }
  return static_cast<uint64_t>(bytes);
}

std::string format_bytes(uint64_t bytes) {
  const auto in = [&](int shift) { return (bytes + (uint64_t{1} << shift) - 1) >> shift; };
  if (bytes < (1U << 10)) return fmt::format("{}B", bytes);
  if (bytes < (1U << 20)) return fmt::format("{}KiB", in(10));
  if (bytes < (uint64_t{10} << 30)) return fmt::format("{}MiB", in(20));
  return fmt::format("{}GiB", in(30));
}

std::string format_count(uint64_t count) {
  if (count < 1000) return std::to_string(count);
  return fmt::format("{},{:03}", format_count(count / 1000), count % 1000);
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

}  // namespace headrace
