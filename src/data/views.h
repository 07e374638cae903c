// Sources that show some columns or some rows of another, and copy nothing until they are read.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/source.h"
#include "headrace/expression.h"

namespace headrace {

using SourcePointer = std::shared_ptr<Source>;

SourcePointer select_columns(SourcePointer source, const std::vector<std::string>& patterns);
SourcePointer first_rows(SourcePointer source, uint64_t rows);
SourcePointer rows_where(SourcePointer source, const Expression& condition);

/// Part `index` of a random division of the rows in these `shares`, which add up to 1 or less.
/// The part's size is exact, and its rows depend only on their numbers and the seed.
SourcePointer random_part(SourcePointer source, std::vector<double> shares, size_t index,
                          uint64_t seed);

}  // namespace headrace
