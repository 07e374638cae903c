// The few messages of onnx.proto that an exported forest needs, in protobuf's wire format.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

constexpr std::string_view kOnnxMl = "ai.onnx.ml";

enum class OnnxType : uint8_t { kUint8 = 2, kInt64 = 7, kString = 8, kBool = 9, kDouble = 11 };

/// An encoded TensorProto.
struct OnnxTensor {
  std::string bytes;

  /// `raw` holds the values as they are in memory.
  OnnxTensor(OnnxType type, std::span<const std::byte> raw, const std::vector<int64_t>& shape);
  explicit OnnxTensor(const std::vector<double>& values);
  explicit OnnxTensor(const std::vector<int64_t>& values);
  explicit OnnxTensor(const std::vector<std::string>& values);
};

/// The encoded attributes of one node.
class OnnxAttributes {
 public:
  OnnxAttributes& integer(std::string_view name, int64_t value);
  OnnxAttributes& integers(std::string_view name, std::span<const int64_t> values);
  OnnxAttributes& text(std::string_view name, std::string_view value);
  OnnxAttributes& texts(std::string_view name, std::span<const std::string> values);
  OnnxAttributes& tensor(std::string_view name, const OnnxTensor& value);

  const std::string& bytes() const { return bytes_; }

 private:
  OnnxAttributes& add(std::string_view name, int type, std::string fields);

  std::string bytes_;
};

/// Hands over the fields of a GraphProto as they are added, and keeps none.
class OnnxGraph {
 public:
  using Sink = std::function<void(std::string_view)>;

  /// The names that it makes up are none of `columns`, which are sorted.
  OnnxGraph(std::vector<std::string> columns, Sink sink);

  /// `shape` follows the rows. An extent of -1 is free.
  void input(const std::string& name, OnnxType type, const std::vector<int64_t>& shape);
  /// Gives `value` that name or, if a column has it, that name with underscores after it.
  void output(std::string name, const std::string& value, OnnxType type,
              const std::vector<int64_t>& shape);

  // These return the name of their result.

  std::string constant(OnnxTensor tensor);
  std::string integers(const std::vector<int64_t>& values) { return constant(OnnxTensor(values)); }
  std::string node(std::string_view op, const std::vector<std::string>& inputs,
                   const OnnxAttributes& attributes = {}, std::string_view domain = {});

  /// What precedes a graph of that size in a ModelProto.
  static std::string model_head(uint64_t graph_bytes);

 private:
  std::string unused(std::string name) const;
  std::string next_name(std::string_view stem);
  void add_node(std::string_view op, const std::vector<std::string>& inputs,
                const std::string& output, const OnnxAttributes& attributes,
                std::string_view domain);
  void send(int field, std::string_view first, std::string_view second = {});

  std::vector<std::string> columns_;
  Sink sink_;
  size_t names_ = 0;
};

}  // namespace headrace
