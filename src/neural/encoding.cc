#include "neural/encoding.h"

#include <algorithm>

#include "features/workflow/frame.h"

namespace headrace {
namespace {

Kernel number_kernel(const NeuralFeature& feature) {
  return [feature](const Batch& in, arrow::MemoryPool* pool) {
    const Pooled<double> numbers(in.rows(), pool);
    in.numbers(0, numbers);
    ArrayWriter out(in.rows(), in.rows() * sizeof(float), pool);
    feature.scale_numbers(numbers, out.values<float>());
    return Arrays{out.finish(arrow::float32(), in.rows())};
  };
}

Arrays key_kernel(const Batch& in, arrow::MemoryPool* pool) {
  ArrayWriter out(in.rows(), in.rows() * sizeof(Key), pool);
  read_keys(in, 0, Reading::kText, 0, {}, {out.values<Key>(), in.rows()});
  return {out.finish(arrow::uint64(), in.rows())};
}

Arrays list_kernel(const Batch& in, arrow::MemoryPool* pool) {
  InputValues values;
  values.read(in, 0, InputKind::kList);
  ArrayWriter keys(values.keys.size(), values.keys.size() * sizeof(Key), pool);
  std::ranges::copy(values.keys, keys.values<Key>());
  std::shared_ptr<arrow::Buffer> offsets =
      check(arrow::AllocateBuffer(std::ssize(values.offsets) * 4, pool), "hold a batch");
  std::ranges::transform(values.offsets, offsets->mutable_data_as<int32_t>(),
                         [](int64_t offset) { return static_cast<int32_t>(offset); });
  return {arrow::MakeArray(arrow::ArrayData::Make(
      arrow::list(arrow::uint64()), static_cast<int64_t>(in.rows()), {nullptr, offsets},
      {keys.finish(arrow::uint64(), values.keys.size())->data()}))};
}

// Its inputs are the label, and then the weights and the split, if there are such.
Kernel answer_kernel(const std::shared_ptr<Source>& source, const Label& label,
                     const RowRoles& roles) {
  const auto kept = std::make_shared<Label>(label);
  return [source, kept, roles, encoder = LabelEncoder(*kept, *source)](const Batch& in,
                                                                       arrow::MemoryPool* pool) {
    const size_t rows = in.rows();
    const Pooled<double> numbers(rows, pool);
    ArrayWriter targets(rows, rows * sizeof(float), pool);
    ArrayWriter weights(rows, rows * sizeof(float), pool);
    ArrayWriter held_out(rows, rows, pool);
    encoder.encode(in, 0, numbers, targets.values<float>());
    std::fill_n(weights.values<float>(), rows, 1.0F);
    if (roles.weights) roles.weights->encode(*source, in, 1, numbers, weights.values<float>());
    const std::span flags(held_out.values<uint8_t>(), rows);
    std::ranges::fill(flags, 0);
    if (roles.split) {
      roles.split->hold_out(in, in.columns() - 1, numbers, Pooled<Key>(rows, pool), flags.data());
    } else if (roles.held_out_ratio > 0) {
      hold_out_at_random(roles.seed, roles.held_out_ratio, in.first_row, flags);
    }
    return Arrays{targets.finish(arrow::float32(), rows), weights.finish(arrow::float32(), rows),
                  held_out.finish(arrow::uint8(), rows)};
  };
}

}  // namespace

std::shared_ptr<Source> encode_source(const std::shared_ptr<Source>& source,
                                      const NeuralSchema& schema, const RowRoles& roles) {
  const auto frame = std::make_shared<Frame>(source);
  const auto take = [&](ColumnRequest request) {
    const NewColumn column{fmt::format("in {}", frame->schema().size()),
                           source->native_type(request.index)};
    request.index =
        frame->add_base(request.index, column, source->schema()[request.index].type, {});
    return request;
  };
  const auto& features = schema.inputs.features;
  std::vector<ColumnRequest> inputs;
  for (const NeuralFeature& feature : features) {
    ColumnRequest request = request_for(*source, feature);
    request.may_be_coded = feature.kind == InputKind::kCategory;
    inputs.push_back(take(request));
  }
  std::vector answers = {
      take({source->index_of(schema.label.name, "label"), schema.label.reading()})};
  if (roles.weights)
    answers.push_back(take({source->index_of(roles.weights->name, "weights"), Reading::kNumber}));
  if (roles.split) answers.push_back(take(roles.split->request().column));

  size_t made = 0;
  const auto column = [&](const TypePointer& type) {
    return NewColumn{std::to_string(made++), type, false};
  };
  for (size_t f = 0; f < features.size(); ++f) {
    const InputKind kind = features[f].kind;
    if (kind == InputKind::kNumber)
      frame->add_computed({{inputs[f]}, number_kernel(features[f])}, {column(arrow::float32())});
    if (kind == InputKind::kCategory)
      frame->add_computed({{inputs[f]}, key_kernel}, {column(arrow::uint64())});
    if (kind == InputKind::kList)
      frame->add_computed({{inputs[f]}, list_kernel}, {column(arrow::list(arrow::uint64()))});
  }
  frame->add_computed({answers, answer_kernel(source, schema.label, roles)},
                      {column(arrow::float32()), column(arrow::float32()), column(arrow::uint8())});
  return frame;
}

}  // namespace headrace
