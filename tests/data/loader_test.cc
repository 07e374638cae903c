#include "headrace/loader.h"

#include <fmt/core.h>

#include <numeric>

#include "data/arrow_tables.h"
#include "data/reading.h"

namespace headrace::test {
namespace {

constexpr size_t kRows = 120'000;

class Loading : public testing::Test {
 protected:
  void SetUp() override {
    std::vector<double> x(kRows);
    std::iota(x.begin(), x.end(), 0);
    Texts s;
    for (size_t row = 0; row < kRows; ++row) s.push_back(fmt::format("s{}", row));
    write_parquet(TestTable{{"x", x}, {"s", s}}, folder / "t", 0, kRows, 17'000);
  }

  Dataset open() { return Dataset(open_files({folder.path()}, files)); }

  // Also checks that every row's text is its own.
  static std::vector<double> epoch_of(Loader& loader) {
    std::vector<double> all;
    loader.start();
    while (const std::optional<LoaderBatch> batch = loader.next()) {
      const auto* x = static_cast<const double*>(batch->labels.at(0).data.get());
      const auto* bytes = static_cast<const char*>(batch->features.at(0).data.get());
      const auto* offsets = static_cast<const int64_t*>(batch->features.at(1).data.get());
      for (size_t i = 0; i < batch->rows; ++i) {
        EXPECT_EQ(std::string_view(bytes + offsets[i], bytes + offsets[i + 1]),
                  fmt::format("s{}", x[i]));
      }
      all.insert(all.end(), x, x + batch->rows);
    }
    return all;
  }

  LoaderOptions options{.batch_size = 1000,
                        .label = {"x"},
                        .dtypes = {"s:bytes"},
                        .shuffle_buffer = 9000,
                        .shuffle_pool = 50'000,
                        .shuffle_lanes = 2};
  TempFolder folder;
  std::shared_ptr<WatchedFiles> files = std::make_shared<WatchedFiles>();
};

TEST_F(Loading, TheLengthComesFromTheFooterAlone) {
  const std::string bytes = read_file(folder / "t");
  uint32_t footer = 0;
  std::memcpy(&footer, &bytes[bytes.size() - 8], 4);
  options.shuffle = true;
  EXPECT_EQ(Loader(open(), options, {quietly(), 1, 4}).size(), kRows / 4000);
  EXPECT_EQ(Loader(open().select({"x", "s"}).sample(0.5).head(50'001), options, {quietly()}).size(),
            51);
  EXPECT_EQ(files->lowest_offset, bytes.size() - 8 - footer);
  EXPECT_LT(files->bytes_read, 2 * (footer + 32));
}

TEST_F(Loading, ThreadsAndMemoryChangeNoBatch) {
  for (const bool shuffle : {false, true}) {
    options.shuffle = shuffle;
    Loader first(open(), options, {quietly(1)});
    const std::vector<double> expected = epoch_of(first);
    EXPECT_EQ(std::ranges::is_sorted(expected), !shuffle);
    EXPECT_EQ(expected.size(), kRows);
    for (const Resources& resources : {quietly(7), quietly(2, "48MiB")}) {
      Loader loader(open(), options, {resources});
      EXPECT_TRUE(epoch_of(loader) == expected);
      EXPECT_EQ(epoch_of(loader) == expected, !shuffle);
    }
  }
}

TEST_F(Loading, LaterEpochsReadNothingIfThePoolHoldsTheTable) {
  options.shuffle = true;
  options.shuffle_pool = kRows;
  Loader loader(open(), options, {quietly()});
  epoch_of(loader);
  const uint64_t before = files->bytes_read;
  epoch_of(loader);
  EXPECT_EQ(files->bytes_read, before);
  EXPECT_EQ(files->open_now, 0);
}

TEST_F(Loading, AFailedReadComesOutOfNextAndLosesNoPosition) {
  for (const bool shuffle : {false, true}) {
    options.shuffle = shuffle;
    Loader loader(open(), options, {quietly()});
    const std::string state = loader.state();
    files->limit = files->bytes_read + 100'000;
    EXPECT_EQ(error_of<IoError>([&] { epoch_of(loader); }), "Bad sector.");
    files->limit = UINT64_MAX;
    const LoaderPosition position = loader.position();
    loader.seek(position);
    EXPECT_EQ(epoch_of(loader).size(), kRows - position.rows);
    loader.restore(state);
    EXPECT_EQ(epoch_of(loader).size(), kRows);
  }
}

TEST_F(Loading, TheCallersFlagStopsTheWait) {
  std::atomic<bool> stop = false;
  Loader loader(open(), options, {{.quiet = true, .stop = &stop}});
  loader.start();
  stop = true;
  EXPECT_THROW(loader.next(), Interrupted);
}

TEST_F(Loading, AFilterIsWrittenAsInPython) {
  const Dataset view =
      open().filter(((col("x") % 1000 == 7) & (col("x") < 3000)) | col("s").is_in({"s5"}));
  EXPECT_THAT(numbers(view, "x"), ElementsAre(5, 7, 1007, 2007));
  EXPECT_THAT(view.source().locate(2), HasSubstr("row 1008"));
}

}  // namespace
}  // namespace headrace::test
