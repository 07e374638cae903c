#include "model/unseen_columns.h"

#include <algorithm>

#include "core/text.h"
#include "features/feature.h"
#include "features/survey.h"

namespace headrace {
namespace {

constexpr size_t kRowsLookedAt = 256;
constexpr size_t kMostZeros = 8;
// Fewer could be chance.
constexpr size_t kFewestUnknown = 100;
constexpr size_t kFewestRespelled = 5;
constexpr size_t kLookingBytes = 512 * kKiB;

// The value and, if it is a whole number, its spellings with other counts of leading zeros.
std::vector<std::string> spellings_of(std::string_view value) {
  std::vector<std::string> spellings = {std::string(value)};
  if (value.empty() || value.find_first_not_of("0123456789") != std::string_view::npos) {
    return spellings;
  }
  std::string other(value.substr(std::min(value.find_first_not_of('0'), value.size() - 1)));
  for (size_t zeros = 0; zeros <= kMostZeros; ++zeros, other.insert(other.begin(), '0')) {
    if (other != value) spellings.push_back(other);
  }
  return spellings;
}

// What has been seen of one column.
class Acquaintance {
 public:
  Acquaintance(const Predictor& predictor, const InputColumn& input)
      : predictor_(&predictor), input_(&input) {}

  const InputColumn& input() const { return *input_; }

  void look_at(const Batch& batch, size_t column) {
    const TextColumn text = batch.text(column);
    std::vector<std::vector<std::string>> values;
    std::vector<Key> keys;
    for (size_t row = 0; row < std::min(batch.rows(), kRowsLookedAt); ++row) {
      if (text.is_missing(row) || text[row].size() >= kMaxCategoryBytes) continue;
      for (const std::string& each : values.emplace_back(spellings_of(text[row])))
        keys.push_back(key_of(each));
    }
    std::vector<uint8_t> known(keys.size());
    if (keys.empty() || !predictor_->mark_known(input_->name, keys, known)) return;
    std::span<const uint8_t> marks = known;
    for (const std::vector<std::string>& spellings : values) {
      const auto own = marks.first(spellings.size());
      count(spellings, std::ranges::find(own, 1) - own.begin());
      marks = marks.subspan(own.size());
    }
  }

  std::optional<std::string> warning() const {
    if (respelled_ >= kFewestRespelled) {
      return fmt::format(
          "Column {} holds {}, which the model does not know, but it knows {}. Give such values "
          "the leading zeros that they had in training, and keep them as text.",
          quote(input_->name), quote(example_), quote(meant_));
    }
    if (known_ > 0 || unknown_ < kFewestUnknown) return std::nullopt;
    return fmt::format(
        "The model knows none of {} values from column {}, such as {}. Unless they are all new or "
        "rare, spell them as in training.",
        unknown_, quote(input_->name), quote(example_));
  }

 private:
  void count(const std::vector<std::string>& spellings, size_t first_known) {
    ++(first_known == 0 ? known_ : unknown_);
    if (first_known == 0) return;
    if (first_known < spellings.size() && respelled_++ == 0) {
      example_ = spellings[0];
      meant_ = spellings[first_known];
    }
    if (example_.empty()) example_ = spellings[0];
  }

  const Predictor* predictor_;
  const InputColumn* input_;
  size_t known_ = 0;
  size_t unknown_ = 0;
  size_t respelled_ = 0;
  std::string example_;
  std::string meant_;
};

// Reads as many columns at once as fit, since a CSV file costs the same for one as for all.
void look_at_piece(Context& context, Source& source, size_t piece, std::span<Acquaintance> seen) {
  std::vector<ColumnRequest> columns;
  for (const Acquaintance& each : seen) columns.push_back(request_for(source, each.input()));
  const size_t bytes = source.reader_bytes(columns) + kLookingBytes;
  if (bytes <= context.budget().available()) {
    const Reservation reading = context.budget().reserve(bytes, "predict");
    const std::optional<Batch> batch = source.read(piece, columns)->next();
    for (size_t i = 0; batch && i < seen.size(); ++i) seen[i].look_at(*batch, i);
  } else if (seen.size() > 1) {
    look_at_piece(context, source, piece, seen.first(seen.size() / 2));
    look_at_piece(context, source, piece, seen.subspan(seen.size() / 2));
  }
}

}  // namespace

void warn_of_unseen_columns(Context& context, const Predictor& predictor, Source& source) {
  std::vector<Acquaintance> seen;
  for (const InputColumn& input : predictor.inputs()) {
    if (input.is_read && input.kind == InputKind::kCategory) seen.emplace_back(predictor, input);
  }
  const size_t pieces = source.pieces().size();
  if (seen.empty() || pieces == 0) return;
  look_at_piece(context, source, 0, seen);
  if (pieces > 1) look_at_piece(context, source, pieces - 1, seen);
  for (const Acquaintance& each : seen) {
    if (const auto warning = each.warning()) context.progress().warn(*warning);
  }
}

}  // namespace headrace
