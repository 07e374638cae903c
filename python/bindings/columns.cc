// Arrow columns over Python's memory, so that NumPy and pandas need no pyarrow.
#include <arrow/array/array_base.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/util.h>
#include <arrow/c/bridge.h>
#include <arrow/record_batch.h>

#include "bindings.h"
#include "capsules.h"
#include "core/error.h"
#include "core/text.h"
#include "data/vectors.h"

namespace headrace::python {
namespace {

struct ArrowColumn {
  std::shared_ptr<arrow::ArrayData> data;
};

void check(const arrow::Status& status) {
  if (status.IsOutOfMemory()) throw std::bad_alloc();
  if (!status.ok()) fail<DataError>("The table cannot be read: {}.", status.message());
}

template <class T>
T unwrap(arrow::Result<T> result) {
  check(result.status());
  return result.MoveValueUnsafe();
}

// Keeps a contiguous array alive. The last reference may go on any thread.
class BorrowedBuffer : public arrow::Buffer {
 public:
  explicit BorrowedBuffer(nb::handle array) : Buffer(nullptr, 0) {
    if (PyObject_GetBuffer(array.ptr(), &view_, PyBUF_SIMPLE) != 0) throw nb::python_error();
    data_ = static_cast<const uint8_t*>(view_.buf);
    size_ = capacity_ = view_.len;
  }

  ~BorrowedBuffer() override {
    if (Py_IsInitialized() == 0) return;
    const PyGILState_STATE state = PyGILState_Ensure();
    PyBuffer_Release(&view_);
    PyGILState_Release(state);
  }

 private:
  Py_buffer view_{};
};

// `format` and `buffers` are as in Arrow's C data interface, with None for an absent buffer.
ArrowColumn from_buffers(const char* format, int64_t rows, const nb::list& buffers) {
  ArrowSchema schema{.format = format, .release = [](ArrowSchema* s) { s->release = nullptr; }};
  arrow::BufferVector borrowed;
  for (const nb::handle buffer : buffers) {
    borrowed.push_back(buffer.is_none() ? nullptr : std::make_shared<BorrowedBuffer>(buffer));
  }
  return {arrow::ArrayData::Make(unwrap(arrow::ImportType(&schema)), rows, std::move(borrowed))};
}

ArrowColumn from_capsules(nb::handle schema, nb::handle array) {
  return {
      unwrap(arrow::ImportArray(open_capsule<ArrowArray>(array), open_capsule<ArrowSchema>(schema)))
          ->data()};
}

// Each of `values` is a str or bytes, or else missing.
ArrowColumn from_text(nb::handle name, nb::handle values) {
  arrow::LargeBinaryBuilder builder(arrow::system_memory_pool());
  bool utf8 = true;
  for (const nb::handle value : values) {
    if (builder.length() % 65536 == 0 && PyErr_CheckSignals() != 0) throw nb::python_error();
    if (PyUnicode_Check(value.ptr())) {
      Py_ssize_t size = 0;
      const char* bytes = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
      if (bytes == nullptr) {
        PyErr_Clear();
        fail<DataError>("Column {}, row {}: the text holds a lone surrogate. Encode it as bytes.",
                        quote(to_bytes(name)), builder.length() + 1);
      }
      check(builder.Append(bytes, size));
    } else if (PyBytes_Check(value.ptr())) {
      const std::string_view bytes(PyBytes_AsString(value.ptr()), PyBytes_Size(value.ptr()));
      utf8 = utf8 && is_utf8(bytes);
      check(builder.Append(bytes));
    } else {
      check(builder.AppendNull());
    }
  }
  ArrowColumn column{unwrap(builder.Finish())->data()};
  if (utf8) column.data->type = arrow::large_utf8();
  return column;
}

ArrowColumn decoded_by(const ArrowColumn& codes, const ArrowColumn& values) {
  ArrowColumn column{codes.data->Copy()};
  column.data->type = arrow::dictionary(codes.data->type, values.data->type);
  column.data->dictionary = values.data;
  return column;
}

ArrowColumn in_lists(const ArrowColumn& items, int64_t rows, nb::handle valid, nb::handle offsets) {
  arrow::BufferVector buffers = {
      valid.is_none() ? nullptr : std::make_shared<BorrowedBuffer>(valid),
      std::make_shared<BorrowedBuffer>(offsets)};
  return {arrow::ArrayData::Make(arrow::large_list(items.data->type), rows, std::move(buffers),
                                 {items.data})};
}

ArrowColumn in_rows(const ArrowColumn& items, int64_t rows, int32_t width) {
  return {arrow::ArrayData::Make(arrow::fixed_size_list(items.data->type, width), rows, {nullptr},
                                 {items.data})};
}

ArrowColumn in_vectors(const ArrowColumn& values, const ArrowColumn& indices,
                       const ArrowColumn& offsets, int32_t size) {
  if (offsets.data->length == 0) fail<DataError>("The sparse matrix has no indptr. Make it again.");
  const ArrayPointer vectors =
      make_sparse_vectors(size, *arrow::MakeArray(offsets.data), *arrow::MakeArray(indices.data),
                          *arrow::MakeArray(values.data), arrow::system_memory_pool());
  // SciPy lets its users set offsets that lead anywhere.
  check(vectors->ValidateFull());
  return {vectors->data()};
}

nb::capsule to_stream(std::shared_ptr<arrow::RecordBatch> batch) {
  check(batch->Validate());
  nb::capsule capsule = empty_capsule<ArrowArrayStream>();
  check(arrow::ExportRecordBatchReader(unwrap(arrow::RecordBatchReader::Make({std::move(batch)})),
                                       open_capsule<ArrowArrayStream>(capsule)));
  return capsule;
}

nb::capsule stream_of_columns(const nb::list& names, const nb::list& columns) {
  arrow::FieldVector fields;
  arrow::ArrayDataVector arrays;
  for (const std::string& name : to_bytes_list(names)) {
    arrays.push_back(nb::cast<const ArrowColumn&>(columns[arrays.size()]).data);
    fields.push_back(arrow::field(name, arrays.back()->type));
    if (arrays.back()->length != arrays.front()->length) {
      fail<DataError>("Column {} has {} rows, but column {} has {}. Give all the same length.",
                      quote(name), arrays.back()->length, quote(fields.front()->name()),
                      arrays.front()->length);
    }
  }
  const int64_t rows = arrays.empty() ? 0 : arrays.front()->length;
  return to_stream(arrow::RecordBatch::Make(arrow::schema(fields), rows, std::move(arrays)));
}

nb::capsule stream_of_batch(nb::handle schema, nb::handle array) {
  return to_stream(unwrap(arrow::ImportRecordBatch(open_capsule<ArrowArray>(array),
                                                   open_capsule<ArrowSchema>(schema))));
}

nb::capsule schema_of_stream(nb::handle stream) {
  const auto reader =
      unwrap(arrow::ImportRecordBatchReader(open_capsule<ArrowArrayStream>(stream)));
  nb::capsule capsule = empty_capsule<ArrowSchema>();
  check(arrow::ExportSchema(*reader->schema(), open_capsule<ArrowSchema>(capsule)));
  return capsule;
}

}  // namespace

void bind_columns(nb::module_& module) {
  nb::class_<ArrowColumn>(module, "Column")
      .def_static("from_buffers", from_buffers)
      .def_static("from_capsules", from_capsules)
      .def_static("from_text", from_text)
      .def("in_lists", in_lists, nb::arg(), nb::arg().none(), nb::arg())
      .def("in_rows", in_rows)
      .def("in_vectors", in_vectors)
      .def("decoded_by", decoded_by);
  module.def("stream_of_columns", stream_of_columns);
  module.def("stream_of_batch", stream_of_batch);
  module.def("schema_of_stream", schema_of_stream);
}

}  // namespace headrace::python
