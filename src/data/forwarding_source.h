// Base of the sources that stand on another, and answer as it does unless they say otherwise.
#pragma once

#include "data/source.h"

namespace headrace {

class ForwardingSource : public Source {
 public:
  std::string description() const override { return inner().description(); }
  const std::vector<std::string>& names() override { return inner().names(); }
  size_t least_memory() override { return inner().least_memory(); }
  bool reads_file(const std::string& path) const override { return inner().reads_file(path); }
  bool needs_scan() const override { return inner().needs_scan(); }
  void prepare(Context& context) override { inner().prepare(context); }
  void load(Context& context) const override { inner().load(context); }
  bool has_tag(size_t index, std::string_view tag) const override {
    return inner().has_tag(index, tag);
  }
  const std::vector<Column>& schema() const override { return inner().schema(); }
  const std::vector<Piece>& pieces() const override { return inner().pieces(); }
  std::string locate(uint64_t row) const override { return inner().locate(row); }
  bool is_columnar() const override { return inner().is_columnar(); }
  size_t shared_bytes() const override { return inner().shared_bytes(); }
  void drop_caches() const override { inner().drop_caches(); }
  void describe(Json& out) const override { inner().describe(out); }
  bool may_hold_nulls(size_t index) const override { return inner().may_hold_nulls(index); }
  std::string remark(size_t index) const override { return inner().remark(index); }

  size_t reader_bytes(std::span<const ColumnRequest> columns) const override {
    return inner().reader_bytes(columns);
  }
  std::shared_ptr<arrow::DataType> native_type(size_t index) const override {
    return inner().native_type(index);
  }
  std::vector<std::string> warnings(std::span<const ColumnRequest> columns) const override {
    return inner().warnings(columns);
  }

 protected:
  virtual Source& inner() const = 0;
};

}  // namespace headrace
