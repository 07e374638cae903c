// A vocabulary is a KeyTable of values in the order of their ids, each with its count as a varint.
#pragma once

#include "features/value_counts.h"
#include "features/workflow/scope.h"

namespace headrace {

/// `run` has the counts of the keys in `coding`.
TablePointer vocabulary_from_counts(Context& context, const Tally& tally, const Blob& run,
                                    size_t sorter_bytes, const KeyCoding& coding,
                                    const VocabularyLimits& limits);

/// The columns of `table` that hold the values of the vocabulary `name`, which has these parts.
std::vector<size_t> vocabulary_columns(Source& table, const std::string& name,
                                       const std::vector<std::string>& parts);
/// Refuses a value that is missing or there twice.
TablePointer import_vocabulary(Context& context, Source& table, const std::vector<size_t>& columns);

/// Writes NVTabular's `folder`/categories/unique.`name`.parquet.
void export_vocabulary(Context& context, const KeyTable& vocabulary, std::string folder,
                       const std::string& name, const std::vector<std::string>& parts,
                       uint64_t first_id);

}  // namespace headrace
