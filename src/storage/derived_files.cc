#include "storage/derived_files.h"

#include <cstring>

#include "core/error.h"

namespace headrace {
namespace {

class BytesFile final : public ReadOnlyFile {
 public:
  BytesFile(std::string name, std::string bytes)
      : name_(std::move(name)), bytes_(std::move(bytes)) {}

  const std::string& name() const override { return name_; }
  uint64_t size() const override { return bytes_.size(); }

  void read_at(uint64_t offset, std::span<std::byte> out) const override {
    HEADRACE_CHECK(offset + out.size() <= bytes_.size());
    if (!out.empty()) std::memcpy(out.data(), bytes_.data() + offset, out.size());
  }

 private:
  std::string name_;
  std::string bytes_;
};

class SliceFile final : public File {
 public:
  SliceFile(std::shared_ptr<File> file, uint64_t offset, uint64_t size)
      : file_(std::move(file)), offset_(offset), size_(size) {}

  const std::string& name() const override { return file_->name(); }
  uint64_t size() const override { return size_; }
  void allocate(uint64_t size) override { file_->allocate(place(0, size) + size); }
  void sync() override { file_->sync(); }

  void read_at(uint64_t offset, std::span<std::byte> out) const override {
    file_->read_at(place(offset, out.size()), out);
  }
  std::shared_ptr<const std::byte> map(uint64_t offset, size_t size) const override {
    return file_->map(place(offset, size), size);
  }
  void write_at(uint64_t offset, std::span<const std::byte> bytes) override {
    file_->write_at(place(offset, bytes.size()), bytes);
  }

 private:
  uint64_t place(uint64_t offset, uint64_t size) const {
    HEADRACE_CHECK(offset + size <= size_);
    return offset_ + offset;
  }

  std::shared_ptr<File> file_;
  uint64_t offset_;
  uint64_t size_;
};

}  // namespace

std::shared_ptr<File> file_of_bytes(std::string name, std::string bytes) {
  return std::make_shared<BytesFile>(std::move(name), std::move(bytes));
}

std::shared_ptr<File> slice_of_file(std::shared_ptr<File> file, uint64_t offset, uint64_t size) {
  return std::make_shared<SliceFile>(std::move(file), offset, size);
}

}  // namespace headrace
