#include "neural/inputs.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/hash.h"
#include "core/text.h"
#include "neural/dense_kernels.h"

namespace headrace {
namespace {

constexpr double kNormalQuartiles = 1.349;
// Scaled, this is 10.
constexpr double kFarthest = 22025;

// A name may hold colons itself, so the longest one that fits is taken.
size_t take_feature(std::string_view& rest, std::span<const NeuralFeature> features) {
  size_t best = features.size();
  for (size_t f = 0; f < features.size(); ++f) {
    const std::string& name = features[f].name;
    if (rest == name || rest.starts_with(name + ':')) best = f;
  }
  if (best < features.size())
    rest.remove_prefix(std::min(features[best].name.size() + 1, rest.size()));
  return best;
}

}  // namespace

void NeuralFeature::fit_scale(std::span<const Key> sample, bool is_ever_missing) {
  has_flag = is_ever_missing;
  sample = {std::ranges::upper_bound(sample, key_of(-HUGE_VAL)),
            std::ranges::lower_bound(sample, key_of(HUGE_VAL))};
  if (sample.empty()) return;
  const auto found = quantiles(counts_of(sample), std::array{0.25, 0.5, 0.75});
  center = found[1];
  scale = (found[2] - found[0]) / kNormalQuartiles;
  if (scale == 0) {
    // Most rows have one value, so the typical distance of the others stands in.
    std::vector<double> distances;
    for (const Key key : sample) {
      if (number_of(key) != center) distances.push_back(std::abs(number_of(key) - center));
    }
    const auto middle = distances.begin() + std::ssize(distances) / 2;
    std::ranges::nth_element(distances, middle);
    scale = distances.empty() ? 1 : *middle / 2;
  }
  if (!std::isnormal(scale)) scale = std::isinf(scale) ? 1e308 : 1;
}

void NeuralFeature::scale_numbers(std::span<const double> numbers, float* out) const {
  for (size_t i = 0; i < numbers.size(); ++i)
    out[i] = static_cast<float>(std::clamp((numbers[i] - center) / scale, -kFarthest, kFarthest));
  signed_log(numbers.size(), out);
}

uint64_t NeuralFeature::salt() const { return hash_bytes(name); }

size_t NeuralInputs::numbers() const {
  return features.size() - embeddings() + std::ranges::count_if(features, &NeuralFeature::has_flag);
}

size_t NeuralInputs::embeddings() const {
  return features.size() - std::ranges::count(features, InputKind::kNumber, &NeuralFeature::kind);
}

float NeuralInputs::wide_scale() const {
  return 16 / static_cast<float>(std::clamp<size_t>(embeddings() + crosses.size(), 2, 32));
}

void NeuralInputs::find_crosses(const std::vector<std::string>& entries) {
  crosses.clear();
  for (const std::string& entry : entries) {
    std::vector<uint32_t> cross;
    for (std::string_view rest = entry; !rest.empty();) {
      const size_t f = take_feature(rest, features);
      if (f == features.size()) {
        std::vector<std::string> names;
        names.reserve(features.size());
        for (const NeuralFeature& feature : features) names.push_back(feature.name);
        const std::string name(rest.substr(0, rest.find(':')));
        fail<OptionError>("crosses has {}, but {} is not one of the features, {}.{}", quote(entry),
                          quote(name), quote_list(names), suggest(name, names));
      }
      if (features[f].kind == InputKind::kList) {
        fail<OptionError>("crosses has {}, but {} holds lists. Cross columns of single values.",
                          quote(entry), quote(features[f].name));
      }
      cross.push_back(static_cast<uint32_t>(f));
    }
    std::ranges::sort(cross);
    if (cross.size() < 2 || std::ranges::adjacent_find(cross) != cross.end()) {
      fail<OptionError>("crosses has {}, but a cross is two or more different columns, as in a:b.",
                        quote(entry));
    }
    if (std::ranges::count(crosses, cross) == 0) crosses.push_back(std::move(cross));
  }
  std::ranges::sort(crosses);
}

std::vector<std::string> NeuralInputs::cross_names() const {
  std::vector<std::string> names;
  for (const auto& cross : crosses) {
    std::string& name = names.emplace_back();
    for (const uint32_t f : cross) name += (f == cross[0] ? "" : ":") + features[f].name;
  }
  return names;
}

void NeuralInputs::write(ByteWriter& out) const {
  out.put<uint64_t>(embedding_dim);
  out.put<uint64_t>(outputs);
  out.put<uint64_t>(features.size());
  for (const NeuralFeature& feature : features) {
    out.put(feature.name);
    out.put(feature.kind);
    out.put(feature.center);
    out.put(feature.scale);
    out.put<uint8_t>(feature.has_flag ? 1 : 0);
  }
  out.put(crosses);
}

NeuralInputs NeuralInputs::read(ByteReader& in) {
  NeuralInputs inputs{.embedding_dim = in.get<uint64_t>(), .outputs = in.get<uint64_t>()};
  in.expect(inputs.embedding_dim >= 1 && inputs.embedding_dim <= 4096, "its dim is out of range");
  inputs.features.resize(in.get_count(26));
  for (NeuralFeature& feature : inputs.features) {
    feature.name = in.get<std::string>();
    feature.kind = in.get<InputKind>();
    feature.center = in.get<double>();
    feature.scale = in.get<double>();
    feature.has_flag = in.get<uint8_t>() != 0;
    in.expect(is_utf8(feature.name) && feature.kind <= InputKind::kList &&
                  std::isfinite(feature.center) && feature.scale > 0 &&
                  std::isfinite(feature.scale) &&
                  (feature.kind == InputKind::kNumber || !feature.has_flag),
              "a feature is malformed");
  }
  inputs.crosses.resize(in.get_count(8));
  for (auto& cross : inputs.crosses) {
    cross = in.get_vector<uint32_t>();
    for (const uint32_t f : cross) {
      in.expect(f < inputs.features.size() && inputs.features[f].kind != InputKind::kList,
                "a cross is malformed");
    }
  }
  return inputs;
}

}  // namespace headrace
