// The files of TensorFlow Recommenders Addons: raw keys in one, and raw rows in another, with no
// header. Their types are taken to be the table's.
#pragma once

#include <string>

#include "embedding/table.h"

namespace headrace {

void write_tfra_pair(Table& table, std::string path, size_t buffer_size);
void read_tfra_pair(Table& table, std::string path, size_t buffer_size);

/// As FileSystemSaver names them, with a pair for each slot of the optimizer.
void write_tfra_folder(Table& table, std::string folder, const TfraNames& names);
void read_tfra_folder(Table& table, std::string folder, const TfraNames& names);

}  // namespace headrace
