#include "forest/export/onnx_graph.h"

#include <algorithm>
#include <bit>

namespace headrace {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian.");

// Field numbers, by message.
enum ModelField : uint8_t { kIrVersion = 1, kProducer, kProducerVersion, kGraph = 7, kOpset };
enum OpsetField : uint8_t { kOpsetDomain = 1, kOpsetVersion };
enum GraphField : uint8_t { kNode = 1, kGraphName, kInitializer = 5, kInput = 11, kOutput };
enum NodeField : uint8_t { kNodeInput = 1, kNodeOutput, kOpType = 4, kAttribute, kDomain = 7 };
enum AttributeField : uint8_t { kName = 1, kI = 3, kS, kT, kInts = 8, kStrings, kType = 20 };
enum TensorField : uint8_t { kDims = 1, kDataType, kStringData = 6, kTensorName = 8, kRawData };
enum ValueField : uint8_t { kValueName = 1, kValueType };
enum TypeField : uint8_t { kTensorType = 1 };
enum TensorTypeField : uint8_t { kElementType = 1, kShape };
enum ShapeField : uint8_t { kDim = 1 };
enum DimField : uint8_t { kDimValue = 1, kDimParam };

enum AttributeType : uint8_t { kOfInt = 2, kOfString, kOfTensor, kOfInts = 7, kOfStrings };

void append_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

std::string integer_field(int field, uint64_t value) {
  std::string out;
  append_varint(out, field << 3);
  append_varint(out, value);
  return out;
}

std::string field_head(int field, uint64_t size) {
  std::string out;
  append_varint(out, field << 3 | 2);
  append_varint(out, size);
  return out;
}

std::string bytes_field(int field, std::string_view bytes) {
  return field_head(field, bytes.size()).append(bytes);
}

std::string value_info(const std::string& name, OnnxType type, const std::vector<int64_t>& shape) {
  std::string dims = bytes_field(kDim, bytes_field(kDimParam, "rows"));
  for (const int64_t extent : shape) {
    dims += bytes_field(kDim, extent < 0 ? "" : integer_field(kDimValue, extent));
  }
  const std::string tensor =
      integer_field(kElementType, static_cast<int>(type)) + bytes_field(kShape, dims);
  return bytes_field(kValueName, name) + bytes_field(kValueType, bytes_field(kTensorType, tensor));
}

}  // namespace

OnnxTensor::OnnxTensor(OnnxType type, std::span<const std::byte> raw,
                       const std::vector<int64_t>& shape) {
  for (const int64_t extent : shape) bytes += integer_field(kDims, extent);
  bytes += integer_field(kDataType, static_cast<int>(type));
  if (raw.empty()) return;
  bytes += field_head(kRawData, raw.size());
  bytes.append(reinterpret_cast<const char*>(raw.data()), raw.size());
}

OnnxTensor::OnnxTensor(const std::vector<double>& values)
    : OnnxTensor(OnnxType::kDouble, std::as_bytes(std::span(values)), {std::ssize(values)}) {}

OnnxTensor::OnnxTensor(const std::vector<int64_t>& values)
    : OnnxTensor(OnnxType::kInt64, std::as_bytes(std::span(values)), {std::ssize(values)}) {}

OnnxTensor::OnnxTensor(const std::vector<std::string>& values)
    : OnnxTensor(OnnxType::kString, {}, {std::ssize(values)}) {
  for (const std::string& value : values) bytes += bytes_field(kStringData, value);
}

OnnxAttributes& OnnxAttributes::add(std::string_view name, int type, std::string fields) {
  fields += bytes_field(kName, name) + integer_field(kType, type);
  bytes_.append(field_head(kAttribute, fields.size())).append(fields);
  return *this;
}

OnnxAttributes& OnnxAttributes::integer(std::string_view name, int64_t value) {
  return add(name, kOfInt, integer_field(kI, value));
}

OnnxAttributes& OnnxAttributes::integers(std::string_view name, std::span<const int64_t> values) {
  std::string packed;
  for (const int64_t value : values) append_varint(packed, value);
  return add(name, kOfInts, bytes_field(kInts, packed));
}

OnnxAttributes& OnnxAttributes::text(std::string_view name, std::string_view value) {
  return add(name, kOfString, bytes_field(kS, value));
}

OnnxAttributes& OnnxAttributes::texts(std::string_view name, std::span<const std::string> values) {
  std::string fields;
  for (const std::string& value : values) fields += bytes_field(kStrings, value);
  return add(name, kOfStrings, std::move(fields));
}

OnnxAttributes& OnnxAttributes::tensor(std::string_view name, const OnnxTensor& value) {
  return add(name, kOfTensor, bytes_field(kT, value.bytes));
}

OnnxGraph::OnnxGraph(std::vector<std::string> columns, Sink sink)
    : columns_(std::move(columns)), sink_(std::move(sink)) {
  send(kGraphName, "forest");
}

void OnnxGraph::input(const std::string& name, OnnxType type, const std::vector<int64_t>& shape) {
  send(kInput, value_info(name, type, shape));
}

void OnnxGraph::output(std::string name, const std::string& value, OnnxType type,
                       const std::vector<int64_t>& shape) {
  name = unused(std::move(name));
  add_node("Identity", {value}, name, {}, {});
  send(kOutput, value_info(name, type, shape));
}

std::string OnnxGraph::constant(OnnxTensor tensor) {
  std::string name = next_name("constant");
  tensor.bytes += bytes_field(kTensorName, name);
  send(kInitializer, tensor.bytes);
  return name;
}

std::string OnnxGraph::node(std::string_view op, const std::vector<std::string>& inputs,
                            const OnnxAttributes& attributes, std::string_view domain) {
  std::string name = next_name(op);
  add_node(op, inputs, name, attributes, domain);
  return name;
}

std::string OnnxGraph::model_head(uint64_t graph_bytes) {
  const auto opset = [](std::string_view domain, int version) {
    return bytes_field(kOpset,
                       bytes_field(kOpsetDomain, domain) + integer_field(kOpsetVersion, version));
  };
  return integer_field(kIrVersion, 10) + bytes_field(kProducer, "headrace") +
         bytes_field(kProducerVersion, HEADRACE_VERSION) + opset("", 18) + opset(kOnnxMl, 5) +
         field_head(kGraph, graph_bytes);
}

std::string OnnxGraph::unused(std::string name) const {
  while (std::ranges::binary_search(columns_, name)) name += '_';
  return name;
}

std::string OnnxGraph::next_name(std::string_view stem) {
  return unused(std::string(stem) + "_" + std::to_string(names_++));
}

void OnnxGraph::add_node(std::string_view op, const std::vector<std::string>& inputs,
                         const std::string& output, const OnnxAttributes& attributes,
                         std::string_view domain) {
  std::string fields;
  for (const std::string& input : inputs) fields += bytes_field(kNodeInput, input);
  fields += bytes_field(kNodeOutput, output) + bytes_field(kOpType, op);
  if (!domain.empty()) fields += bytes_field(kDomain, domain);
  send(kNode, fields, attributes.bytes());
}

void OnnxGraph::send(int field, std::string_view first, std::string_view second) {
  sink_(field_head(field, first.size() + second.size()).append(first));
  if (!second.empty()) sink_(second);
}

}  // namespace headrace
