// Wording for messages, and the small text formats that options use.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace headrace {

/// Users' text made safe for a terminal: control characters and bytes that are not UTF-8 are
/// escaped.
std::string printable(std::string_view text);

/// `printable`, cut if it is long, in single quotes.
std::string quote(std::string_view text);

/// 'a', 'b', 'c' and 12 more
std::string quote_list(std::span<const std::string> items, size_t most = 8);

/// " Did you mean 'x'?" for the nearest candidate, or nothing if none is near.
std::string suggest(std::string_view name, std::span<const std::string> candidates);

/// Whether `text` matches `pattern`, in which * stands for any bytes and ? for one character.
bool matches(std::string_view pattern, std::string_view text);

/// "skip_rows (--skip-rows)", for a message that both programs and the command line show.
std::string option_and_flag(std::string_view option);

/// The two sides of "name:value", parted at the last colon. Throws an OptionError without one.
std::pair<std::string, std::string> split_entry(std::string_view option, std::string_view entry);

/// With %2F and the like as the bytes that they stand for.
std::string percent_decoded(std::string_view text);

/// These change only the letters of ASCII, whatever the locale.
std::string in_lower_case(std::string text);
std::string in_capitals(std::string text);

bool is_utf8(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);

/// Reads 1000, 512MiB, 1.5GB or 2G. Throws an OptionError that names `option`.
uint64_t parse_bytes(std::string_view option, std::string_view text);

/// Rounded up, in a form that `parse_bytes` reads.
std::string format_bytes(uint64_t bytes);
/// 1,234,567
std::string format_count(uint64_t count);
/// 42s, 3m05s or 2h10m
std::string format_duration(double seconds);

}  // namespace headrace
