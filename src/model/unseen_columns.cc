#include "model/unseen_columns.h"

#include <algorithm>

#include "core/text.h"
#include "features/feature.h"

namespace headrace {
namespace {

// Fewer could all be rare by chance.
constexpr size_t kFewestValues = 100;

struct Suspect {
  KnownCategories known;
  ColumnRequest request;
  size_t values = 0;
  std::string example;
  bool is_cleared = false;

  void look_at(const Batch& batch, size_t column) {
    const TextColumn text = batch.text(column);
    std::vector<Key> keys;
    for (size_t row = 0; row < batch.rows(); ++row) {
      if (text.is_missing(row)) continue;
      if (example.empty()) example = text[row].substr(0, kMaxCategoryBytes);
      keys.push_back(key_of(text[row]));
      // Nearly always, one of the first values settles it.
      is_cleared = keys.size() <= 8 && std::ranges::count(known.keys, keys.back()) > 0;
      if (is_cleared) return;
    }
    values += keys.size();
    std::ranges::sort(keys);
    is_cleared = std::ranges::any_of(
        known.keys, [&](Key key) { return std::ranges::binary_search(keys, key); });
  }
};

// Reads as many columns at once as fit, since a CSV file costs the same for one as for all.
void look_at_piece(Context& context, Source& source, size_t piece, std::span<Suspect> suspects) {
  std::vector<ColumnRequest> columns(suspects.size());
  std::ranges::transform(suspects, columns.begin(), &Suspect::request);
  const size_t bytes = source.reader_bytes(columns) + 2 * kMaxBatchRows * sizeof(Key);
  if (bytes <= context.budget().available()) {
    const Reservation reading = context.budget().reserve(bytes, "predict");
    const std::optional<Batch> batch = source.read(piece, columns)->next();
    for (size_t i = 0; batch && i < suspects.size(); ++i) suspects[i].look_at(*batch, i);
  } else if (suspects.size() > 1) {
    look_at_piece(context, source, piece, suspects.first(suspects.size() / 2));
    look_at_piece(context, source, piece, suspects.subspan(suspects.size() / 2));
  }
}

}  // namespace

void warn_of_unseen_columns(Context& context, const Predictor& predictor, Source& source) {
  std::vector<Suspect> suspects;
  for (const KnownCategories& known : predictor.known_categories()) {
    const auto name = [](const Suspect& suspect) { return suspect.known.column; };
    const auto same = std::ranges::find(suspects, known.column, name);
    if (same == suspects.end()) {
      const InputColumn input{std::string(known.column), InputKind::kCategory};
      if (!known.keys.empty()) suspects.push_back({known, request_for(source, input)});
      continue;
    }
    if (known.keys.size() > same->known.keys.size()) same->known.keys = known.keys;
    if (same->known.example.empty()) same->known.example = known.example;
  }
  const size_t pieces = source.pieces().size();
  for (size_t turn = 0; turn < std::min<size_t>(pieces, 2) && !suspects.empty(); ++turn) {
    look_at_piece(context, source, turn * (pieces - 1), suspects);
    std::erase_if(suspects, [](const Suspect& suspect) { return suspect.is_cleared; });
  }
  for (const Suspect& suspect : suspects) {
    if (suspect.values < kFewestValues) continue;
    const std::string_view known = suspect.known.example;
    context.progress().warn(fmt::format(
        "The model knows none of {} values from column {}, such as {}, and takes them all for "
        "rare. Check that they are spelled as in training{}.",
        format_count(suspect.values), quote(suspect.known.column), quote(suspect.example),
        known.empty() ? "" : ", which had " + quote(known)));
  }
}

}  // namespace headrace
