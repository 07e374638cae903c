// How a Dataset is written as a folder of Parquet files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "headrace/field.h"
#include "headrace/resources.h"

namespace headrace {

struct WriteOptions {
  std::optional<int> output_files;
  bool shuffle = false;
  int64_t seed = 0;
  std::vector<std::string> partition_on;
  std::optional<int64_t> row_group_size;

  static constexpr auto fields() {
    using namespace detail;
    using Self = WriteOptions;
    return std::tuple{
        Field{"output_files", &Self::output_files, between(1, 100000),
              "Files to write, each on one thread. By default, one for every 1,048,576 rows. With "
              "partitions it is the most that each gets, and by default 1."},
        Field{"shuffle", &Self::shuffle, any(), "Put all rows in a random order."},
        Field{"seed", &Self::seed, at_least(0), "Decides that order."},
        Field{"partition_on", &Self::partition_on, any(),
              "Columns whose values name folders, as in day=7, in place of being in the files."},
        Field{"row_group_size", &Self::row_group_size, at_least(1),
              "Rows in a row group. By default, as many as hold 16 MiB of values."},
    };
  }
};

struct WriteResources : Resources {
  /// From C++ it cannot start workers: run the program with `headrace run`.
  std::optional<int> workers;

  static constexpr auto fields() {
    using namespace detail;
    return std::tuple_cat(
        Resources::fields(),
        std::tuple{
            Field{"workers", &WriteResources::workers, between(1, 4096),
                  "Processes that share the files, and must see the same folder. By default, "
                  "those of the running job, or 1."}});
  }
};

}  // namespace headrace
