// What is predicted, and how labels and weights become the floats that learners and metrics use.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/bytes.h"
#include "data/source.h"
#include "features/survey.h"

namespace headrace {

/// What a model of numbers minimizes. The values are stored.
enum class Objective : uint8_t {
  kUsual,  ///< The squared error or, for classes, the log loss.
  kAbsolute,
  kHuber,
  kQuantile,
  kPoisson,
  kTweedie,
  kRanking,
};

struct Label {
  std::string name;
  /// kBoolean, kInteger, kFloat or kText. Regression is kFloat.
  ColumnType type = ColumnType::kFloat;
  /// Sorted, by value if they are numbers. Empty for regression.
  std::vector<std::string> classes;
  /// Regression targets and scores are relative to this, so that floats keep their digits.
  double offset = 0;
  Objective objective = Objective::kUsual;
  /// Huber's delta, the quantile, Tweedie's power or the truncation of NDCG.
  double parameter = 0;
  /// For ranking: the column within whose values rows are compared.
  std::string group;

  /// Whether a score is the logarithm of the prediction. Then there is no offset.
  bool predicts_exponent() const {
    return objective == Objective::kPoisson || objective == Objective::kTweedie;
  }
  bool is_ranking() const { return objective == Objective::kRanking; }
  bool is_classification() const { return !classes.empty(); }
  std::string task() const;
  /// Scores for each row: one, or one for each class if there are more than two.
  size_t outputs() const { return classes.size() > 2 ? classes.size() : 1; }
  Reading reading() const;
  /// "Label: 'income', classification into '<=50K', '>50K'"
  std::string describe() const;
};

/// Settles the task and the classes. Its errors are DataErrors.
class LabelChooser {
 public:
  /// `task` may be empty. `source` must be prepared, and outlive this.
  LabelChooser(Source& source, size_t column, std::string task);

  /// To go into a survey, whose summary `see` is then shown.
  const SurveyRequest& request() const { return request_; }
  void see(const ColumnSummary& summary);

  /// Surveys the column again, as text, if its classes are dates or too long for a double.
  Label finish(Context& context, PieceRange pieces);

 private:
  void read_as_text();

  Source& source_;
  std::string task_;
  SurveyRequest request_;
  std::optional<Label> label_;
};

void write_label(ByteWriter& out, const Label& label);
Label read_label(ByteReader& in);

/// Gives each row its class's index, or its value less the offset. Thread-safe.
class LabelEncoder {
 public:
  /// Both must outlive this.
  LabelEncoder(const Label& label, const Source& source);

  /// Throws a DataError that names the first row whose label is missing, infinite or no class.
  /// `numbers` is room to work in, as long as the batch.
  void encode(const Batch& batch, size_t column, std::span<double> numbers, float* targets) const;

 private:
  [[noreturn]] void refuse(uint64_t row, const std::string& value) const;

  const Label& label_;
  const Source& source_;
  bool reads_text_;
  std::unordered_map<Key, float> classes_;
};

/// A column of weights. They are kept in units of 2^exponent, in which the largest is at most 1.
struct Weights {
  std::string name;
  int exponent = 0;

  /// Reads this rank's `pieces` of the column to find the exponent.
  static Weights measure(Context& context, Source& source, PieceRange pieces, size_t column);
  /// For a summary made with `finds_largest`.
  static Weights from(std::string name, const ColumnSummary& summary);

  /// Throws a DataError that names the first row whose weight is missing, negative or infinite.
  void encode(const Source& source, const Batch& batch, size_t column, std::span<double> numbers,
              float* weights) const;
};

}  // namespace headrace
