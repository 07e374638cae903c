// Operators that run expressions or the caller's functions, to add columns or to drop rows.
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/c/bridge.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "data/expression.h"
#include "data/types.h"
#include "features/workflow/scope.h"

namespace headrace {
namespace {

// What a frame of pandas and its copies may take, for each value.
constexpr size_t kBytesInFunction = 128;

void find_columns(OpScope& scope, const Expression& expression, NamedColumns& found) {
  const Expression::Node& node = expression.node();
  for (const Expression& operand : node.operands) find_columns(scope, operand, found);
  if (node.operation != "column") return;
  const auto& name = std::get<std::string>(node.value);
  if (std::ranges::count(found, name, &NamedColumn::name) == 0)
    found.push_back(scope.find(name, "operand"));
}

NamedColumn add_formula(OpScope& scope, const std::string& name, const Json& json,
                        bool is_condition) {
  const Expression expression = expression_from_json(json);
  NamedColumns operands;
  find_columns(scope, expression, operands);
  NamedView view(scope.frame(), operands);
  const auto formula = std::make_shared<const Formula>(expression, view);
  if (is_condition) formula->require_condition();
  const auto run = [=](const Batch& in, arrow::MemoryPool* pool) {
    return Arrays{formula->compute(in, pool)};
  };
  Computation computation{view.in_frame(formula->columns()), run, {}, formula->memory_bytes()};
  computation.whole_inputs = requests_for(operands);  // A formula reads no column of the null type.
  return scope.add(std::move(computation), {name, formula->type()});
}

void compute(OpScope& scope) {
  for (const auto& [name, json] : scope.node().at("expressions").items())
    scope.give(add_formula(scope, name, json, false));
}

struct Call {
  BatchFunction function;
  std::string name;
  std::shared_ptr<arrow::Schema> schema;
  std::optional<size_t> column;

  Call(const OpScope& scope, const NamedColumns& columns, std::optional<size_t> asked)
      : function(scope.function()), name(scope.node().at("function")), column(asked) {
    arrow::FieldVector fields;
    for (const NamedColumn& each : columns)
      fields.push_back(arrow::field(each.name, scope.type(each)));
    schema = arrow::schema(std::move(fields));
  }

  ArrayPointer operator()(Arrays arrays, int64_t rows, arrow::MemoryPool* pool) const {
    const std::string action = "call the function " + quote(name);
    ArrowArrayStream in{};
    ArrowArrayStream out{};
    check(arrow::ExportRecordBatchReader(
              check(arrow::RecordBatchReader::Make(
                        {arrow::RecordBatch::Make(schema, rows, std::move(arrays))}),
                    action),
              &in),
          action);
    function(&in, column, &out);
    const auto reader = check(arrow::ImportRecordBatchReader(&out), action);
    if (reader->schema()->num_fields() != 1)
      fail<DataError>("The function {} gave {} columns, but must give one.", quote(name),
                      reader->schema()->num_fields());
    Arrays parts = {check(arrow::MakeEmptyArray(reader->schema()->field(0)->type(), pool), action)};
    for (const auto& batch : check(reader->ToRecordBatches(), action))
      parts.push_back(batch->column(0));
    const ArrayPointer result = check(arrow::Concatenate(parts, pool), action);
    if (result->length() != rows)
      fail<DataError>("The function {} gave {} values for {} rows, but must give one for each.",
                      quote(name), result->length(), rows);
    return result;
  }

  Computation giving(const TypePointer& type, const NamedColumns& columns,
                     std::string_view hint) const {
    const std::string action = fmt::format("take what the function {} gave as {}{}", quote(name),
                                           name_of_type(*type), hint);
    const auto run = [call = *this, type, action](const Batch& in, arrow::MemoryPool* pool) {
      return Arrays{cast_to(
          with_nulls(call(columns_of(in, 0, in.columns()), static_cast<int64_t>(in.rows()), pool),
                     pool),
          type, pool, action)};
    };
    return {
        requests_for(columns), run, {}, kMaxBatchRows * (columns.size() + 1) * kBytesInFunction};
  }
};

TablePointer type_of_first_batch(Context& context, Frame& frame,
                                 const std::vector<ColumnRequest>& needs, const Call& call) {
  frame.prepare(context);
  const Reservation tables = frame.load_columns(context, needs);
  const std::optional<Batch> batch =
      frame.num_rows() > 0 ? frame.read(0, needs)->next() : std::nullopt;
  arrow::MemoryPool* const pool = arrow::system_memory_pool();
  Arrays arrays;
  for (size_t i = 0; i < needs.size(); ++i) {
    arrays.push_back(batch ? column_of(*batch, i)
                           : check(arrow::MakeEmptyArray(frame.native_type(needs[i].index), pool),
                                   "hold a batch"));
  }
  const TypePointer type =
      plain_type(call(arrays, batch ? static_cast<int64_t>(batch->rows()) : 0, pool)->type());
  return std::make_shared<KeyTable>(
      Json{{"type", types_to_text({type->id() == arrow::Type::NA ? arrow::float64() : type})}});
}

void lambda_op(OpScope& scope) {
  Selection all = scope.input();
  for (const NamedColumn& column : scope.columns_in("dependency")) all.add_group({column});
  for (size_t i = 0; i < scope.columns().size(); ++i) {
    NamedColumn column = scope.columns()[i];
    const bool takes_frame = scope.option("takes_frame");
    const NamedColumns shown = takes_frame ? all.columns : NamedColumns{column};
    const Call call(scope, shown, takes_frame ? i : 0);
    TypePointer type = type_named(scope.text("dtype"));
    std::vector<TablePointer> tables;
    if (!type) {
      const std::vector<ColumnRequest> needs = requests_for(shown);
      tables.push_back(
          scope.probe(column.name, needs, [=, &frame = scope.frame()](Context& context) {
            return type_of_first_batch(context, frame, needs, call);
          }));
      type = tables[0] ? types_from_text(tables[0]->note().at("type")).at(0) : arrow::null();
    }
    Computation calling = call.giving(
        type, shown,
        tables.empty() ? "" : ", the type of its first batch (set dtype to choose another)");
    calling.tables = tables;
    column.index = scope.add(std::move(calling), {column.name, type}).index;
    for (const std::string tag : scope.option("tags")) column.tags.insert(tag);
    if (!scope.option("properties").is_null()) column.properties.update(scope.option("properties"));
    scope.give(column);
  }
}

void filter(OpScope& scope) {
  if (scope.keeps_rows()) return scope.give_input();
  if (scope.node().contains("expressions")) {
    scope.repeat(add_formula(scope, "kept", scope.node()["expressions"].front(), true));
  } else {
    scope.repeat(scope.add(
        Call(scope, scope.columns(), std::nullopt).giving(arrow::boolean(), scope.columns(), ""),
        {"kept", arrow::boolean()}));
  }
  scope.give_input();
}

void dropna(OpScope& scope) {
  const auto run = [](const Batch& in, arrow::MemoryPool* pool) {
    const Pooled<uint8_t> kept(in.rows(), pool);
    std::ranges::fill(kept, 1);
    for (const ArrayPointer& array : columns_of(in, 0, in.columns())) {
      const Pooled<uint8_t> missing = find_missing(array, pool);
      for (size_t i = 0; i < kept.size(); ++i) kept[i] &= missing[i] ^ 1;
    }
    return Arrays{from_flags(kept, pool)};
  };
  if (!scope.keeps_rows())
    scope.repeat(scope.add({requests_for(scope.columns()), run}, {"kept", arrow::boolean()}));
  scope.give_input();
}

}  // namespace

OpKinds function_ops() {
  return {
      {"Compute",
       "Gives a column for each expression.",
       compute,
       {{"expressions", "expressions", OpOption::required(),
         "Each under the name of its column."}}},
      {"Filter",
       "Keeps the rows for which a condition holds.",
       filter,
       {{"f", "condition", OpOption::required(),
         "An expression, or a function of a pandas frame that gives a mask or the rows to keep."}}},
      {"Dropna", "Keeps the rows in which none of its columns is missing.", dropna},
      {"LambdaOp",
       "Calls a Python function for each column and batch.",
       lambda_op,
       {{"f", "function", OpOption::required(),
         "Takes a pandas series, and perhaps also the frame."},
        {"dependency", "columns", nullptr, "More columns for the frame."},
        {"label", "str", nullptr,
         "The name under which load takes the function. By default, its own."},
        {"dtype", "dtype", nullptr, "Type of the result. By default, that of the first batch.",
         detail::one_of(
             "int8|int16|int32|int64|uint8|uint16|uint32|uint64|float32|float64|bool|string")},
        {"tags", "list[str]", nullptr, "Tags to add."},
        {"properties", "dict", nullptr, "Properties to add."},
        {"takes_frame", "bool", false,
         "Whether it takes the frame too. In Python, its signature tells."}}},
  };
}

}  // namespace headrace
