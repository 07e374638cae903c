// The dense weights of a Wide&Deep model, with the state of their optimizer.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "core/budget.h"
#include "core/bytes.h"
#include "neural/product.h"

namespace headrace {

/// Products take this many rows at a time, so a row's result does not depend on the rows beside it.
/// It is what LIBXSMM keeps in registers.
constexpr size_t kRowStep = 6;

struct NetworkShape {
  size_t numbers = 0;  ///< The first inputs, which the wide part takes too.
  size_t inputs = 0;
  size_t cross_layers = 0;
  std::vector<size_t> hidden_units;
  size_t outputs = 0;

  bool operator==(const NetworkShape&) const = default;
};

/// Its weights are shaped [height, width], and its bias is the row after them. What lies beyond
/// `inputs` and `outputs` is 0, and gets no gradient.
struct DenseLayer {
  enum class Kind : uint8_t { kCross, kHidden, kHead, kWide };

  Kind kind = Kind::kHidden;
  size_t inputs = 0;
  size_t outputs = 0;
  size_t height = 0;
  size_t width = 0;
  size_t input_stride = 0;
  size_t start = 0;  ///< In the weights of the network.
  Product forward;

  size_t bias_start() const { return start + height * width; }
  size_t end() const { return bias_start() + width; }
};

/// The caller accounts for the memory.
class Network {
 public:
  /// All weights are 0.
  explicit Network(NetworkShape shape);
  /// Throws a SnapshotError. `require` is first told the memory that it takes.
  static Network read(ByteReader& in, const std::function<void(size_t bytes)>& require);
  void write(const std::function<void(std::string_view)>& append) const;

  static size_t memory_bytes(const NetworkShape& shape);

  /// Draws the weights. The scores of a row start near `scores`.
  void initialize(uint64_t seed, std::span<const float> scores);
  /// Takes all values of a network of the same shape.
  void assign(const Network& other);

  const NetworkShape& shape() const { return shape_; }
  /// The cross layers, the hidden ones, the head and, if there are numbers, their wide weights.
  std::span<const DenseLayer> layers() const { return layers_; }
  /// Of each of the three arrays.
  size_t size() const { return layers_.back().end(); }
  size_t parameters() const;

  float* weights() const { return reinterpret_cast<float*>(values_.data()); }
  float* means() const { return weights() + size(); }
  float* squares() const { return means() + size(); }
  /// Returns the number of the optimizer's next step.
  uint64_t count_step() { return ++steps_; }

 private:
  template <class Visit>
  void for_each_row(Visit visit) const;

  NetworkShape shape_;
  std::vector<DenseLayer> layers_;
  Pages values_;
  uint64_t steps_ = 0;
};

}  // namespace headrace
