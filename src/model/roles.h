// Which columns a learner uses, and for what.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/source.h"
#include "features/feature.h"
#include "headrace/learner.h"

namespace headrace {

/// Indexes into `Source::names()`.
struct ColumnRoles {
  size_t label = 0;
  std::optional<size_t> weights;
  /// The column of `validation_time` or `validation_group`.
  std::optional<size_t> split;
  std::optional<size_t> group;
  /// Sorted by name, so that the order of the columns changes nothing.
  std::vector<size_t> features;
};

/// Throws OptionError for options that contradict each other, whatever the data.
void check_learner_options(const LearnerOptions& options);

/// Needs only the names, so a misspelling is refused before any row is read.
ColumnRoles assign_roles(Source& source, const LearnerOptions& options);

/// The features' names and roles, given the types of a prepared source. Columns that no learner
/// can use are dropped from `roles` with a warning, unless `options.features` names them. Lists of
/// text or integers are sets, and so are others that `categorical` names; with `embeds` they are
/// categories. Without it, other lists and vectors have a component for each place.
std::vector<Feature> name_features(Source& source, const LearnerOptions& options,
                                   ColumnRoles& roles, std::vector<std::string>& warnings,
                                   bool embeds = false);

/// Whole numbers with more values than this may be ids.
constexpr size_t kFewValues = 20;
/// Whether a column of numbers is such a one, by its name too.
bool is_named_like_id(const Column& column, const ColumnSummary& summary);
/// Whether a column's name or values suggest that it identifies things and measures nothing.
bool looks_like_id(const Column& column, const ColumnSummary& summary);

/// Lines for the user that give each column's role.
std::vector<std::string> describe_roles(Source& source, const ColumnRoles& roles,
                                        std::span<const Feature> features);

}  // namespace headrace
