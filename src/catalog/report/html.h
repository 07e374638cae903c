// The parts of a report's page. Arguments are plain text, and are escaped here, unless they are
// named `html`.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace headrace::html {

/// Safe in an element and in a quoted attribute. Beyond `most` characters it is cut.
std::string escape(std::string_view text, size_t most = 200);
/// Four digits, or "undefined".
std::string number(double value);
std::string percent(double share);

using Facts = std::vector<std::pair<std::string, std::string>>;

std::string page(std::string_view title, std::string_view subtitle, std::string_view html);
/// Empty if `html` is. Its cards fill the width, two or, if they are `small`, three to a row.
std::string section(std::string_view title, std::string_view note, std::string_view html,
                    bool small = false);
std::string card(std::string_view title, std::string_view note, std::string_view html);
/// Large figures with their names.
std::string tiles(const Facts& facts);
/// A list that is folded away.
std::string folded(std::string_view title, const Facts& facts);
/// A bar for each of the first few, and a line that counts the rest.
std::string bars(std::span<const std::pair<std::string, double>> values, bool are_shares);
/// `counts` is shaped [names, names], and shaded by the share of each row.
std::string matrix(std::span<const std::string> names, std::span<const size_t> counts);

}  // namespace headrace::html
