#include <arrow/memory_pool.h>
#include <fmt/core.h>

#include <random>

#include "core/machine.h"
#include "data/arrow_tables.h"
#include "data/reading.h"
#include "data/recycling_pool.h"

namespace headrace::test {
namespace {

// The value tells its place.
TestTable grid(size_t rows, size_t columns) {
  TestTable table;
  for (size_t column = 0; column < columns; ++column) {
    std::vector<double> values(rows);
    for (size_t row = 0; row < rows; ++row) values[row] = static_cast<double>(row * 1000 + column);
    table.push_back({fmt::format("c{}", column), std::move(values)});
  }
  return table;
}

class Scan : public testing::Test {
 protected:
  Dataset parquet(const TestTable& table, size_t rows, size_t group_rows) {
    write_parquet(table, folder / "t.parquet", 0, rows, group_rows);
    return prepared(Dataset(folder / "t.parquet"));
  }

  Dataset csv(const TestTable& table, size_t rows) {
    write_csv(table, folder / "t.csv", 0, rows);
    return prepared(Dataset(folder / "t.csv"));
  }

  static Dataset prepared(Dataset data) {
    data.num_rows(quietly());
    return data;
  }

  static Reservation leave_only(Context& context, size_t bytes) {
    return context.budget().reserve(context.budget().available() - bytes, "test");
  }

  TempFolder folder;
};

TEST_F(Scan, ShowsEachValueOnceWithAnyThreadsAndTheLeastMemory) {
  constexpr size_t kRows = 40'000;
  const TestTable table = grid(kRows, 21);
  for (const Dataset& data :
       {parquet(table, kRows, 17'000), csv(table, kRows), to_dataset(table)}) {
    auto columns = all_columns(data.source(), Reading::kNumber);
    std::ranges::reverse(columns);
    columns.push_back(columns[0]);
    for (const auto& [threads, tight] : {std::pair{1, false}, {7, false}, {7, true}}) {
      Context context(quietly(threads));
      const Reservation rest =
          tight ? leave_only(context, data.source().least_memory()) : Reservation();
      const size_t available = context.budget().available();
      std::vector<std::atomic<uint8_t>> seen(kRows * columns.size());
      const auto visit = [&](const Batch& batch, int worker) {
        EXPECT_LT(worker, threads);
        EXPECT_TRUE(batch.first_column == 0 ? batch.columns() >= 3 : batch.first_column >= 3);
        std::vector<double> values(batch.rows());
        for (size_t i = 0; i < batch.columns(); ++i) {
          batch.numbers(i, values);
          const size_t request = batch.first_column + i;
          for (size_t row = batch.first_row; const double value : values) {
            ASSERT_EQ(value, row * 1000 + columns[request].index);
            ++seen[request * kRows + row++];
          }
        }
      };
      scan(context, data.source(), pieces_of_rank(data.source(), 0, 1), columns, 3, 0, visit);
      EXPECT_TRUE(std::ranges::all_of(seen, [](const auto& count) { return count == 1; }));
      EXPECT_EQ(context.budget().available(), available);
    }
  }
}

TEST_F(Scan, RanksShareThePiecesWithoutGaps) {
  const Dataset data = parquet(grid(1000, 1), 1000, 90);
  const Source& source = data.source();
  for (const int ranks : {1, 2, 3, 7, 40}) {
    size_t next = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const PieceRange range = pieces_of_rank(source, rank, ranks);
      EXPECT_EQ(range.begin, next);
      double rows = 0;
      for (; next < range.end; ++next) rows += static_cast<double>(source.pieces()[next].rows);
      EXPECT_NEAR(rows, 1000.0 / ranks, 90);
    }
    EXPECT_EQ(next, source.pieces().size());
  }
}

TEST_F(Scan, TheErrorIsTheSameForAnyThreadsAndBudget) {
  Texts early(30'000, "1");
  Texts late = early;
  early[5] = "early";
  late[20'000] = "late";
  const Dataset data = parquet({{"late", late}, {"early", early}}, 30'000, 30'000);
  const auto columns = all_columns(data.source(), Reading::kNumber);
  for (const size_t bytes : {data.source().reader_bytes(columns) - 1, 100 * kMiB}) {
    for (const int threads : {1, 7}) {
      Context context(quietly(threads));
      const Reservation rest = leave_only(context, bytes);
      EXPECT_THAT(error_of([&] {
                    scan(context, data.source(), {0, 1}, columns, 1, 0, [](const Batch&, int) {});
                  }),
                  HasSubstr("row 20001: column 'late'"));
    }
  }
}

TEST_F(Scan, StopsWhenAskedAndRefusesTooSmallABudget) {
  const Dataset data = parquet(grid(50'000, 1), 50'000, 50'000);
  const auto columns = all_columns(data.source(), Reading::kNumber);
  std::atomic<bool> stop = false;
  Context context({.quiet = true, .stop = &stop});
  const auto visit = [&](const Batch&, int) { EXPECT_FALSE(stop.exchange(true)); };
  EXPECT_THROW(scan(context, data.source(), {0, 1}, columns, 1, 0, visit), Interrupted);
  const Reservation rest = leave_only(context, 1000);
  EXPECT_THROW(scan(context, data.source(), {0, 1}, columns, 1, 0, visit), ResourceError);
}

TEST_F(Scan, ReaderBytesBoundWhatIsAllocatedAndNotByFar) {
  constexpr size_t kRows = 300'000;
  std::mt19937_64 random(1);
  std::vector<double> noise(kRows);
  Texts ids(kRows);
  Texts repeated(kRows);
  for (size_t row = 0; row < kRows; ++row) {
    noise[row] = static_cast<double>(random() % 1'000'000'007) / 8;
    ids[row] = fmt::format("{:x}", random());
    repeated[row] = row < 3000 ? std::string(4000, static_cast<char>('a' + row % 3)) : "a";
  }
  const TestTable table = {{"noise", noise}, {"ids", ids}, {"repeated", repeated}};
  const std::array datasets = {parquet(table, kRows, kRows), csv(table, kRows)};
  const int64_t elsewhere = arrow::default_memory_pool()->total_bytes_allocated();
  for (const Dataset& data : datasets) {
    for (const ColumnRequest request : {ColumnRequest{0, Reading::kNumber},
                                        {0, Reading::kText},
                                        {1, Reading::kText},
                                        {2, Reading::kNative}}) {
      const auto pool = RecyclingPool::make(0);
      for (size_t piece = 0; piece < data.source().pieces().size(); ++piece) {
        const auto reader = data.source().read_using(piece, {&request, 1}, pool);
        while (reader->next()) {
        }
      }
      const size_t bound = data.source().reader_bytes({&request, 1});
      EXPECT_LE(pool->max_memory(), bound) << request.index;
      EXPECT_LE(bound, 3 * pool->max_memory() + 2 * kMiB) << request.index;
      EXPECT_EQ(pool->bytes_allocated(), 0);
    }
  }
  EXPECT_EQ(arrow::default_memory_pool()->total_bytes_allocated(), elsewhere);
}

TEST_F(Scan, OneLargeRowGroupIsReadInsideTheBudgetWhichIsThenGivenBack) {
#ifdef HEADRACE_SANITIZED
  GTEST_SKIP() << "A sanitizer's own memory counts as resident.";
#endif
  constexpr size_t kRows = 300'000;
  constexpr size_t kBudget = 16 * kMiB;
  const Dataset data = parquet(grid(kRows, 30), kRows, kRows);
  const auto columns = all_columns(data.source(), Reading::kNumber);
  Context context(quietly(7));
  const Reservation rest = leave_only(context, kBudget);
  numbers(data, "c0");  // Brings in the code.
  trim_heap();
  const uint64_t before = resident_bytes();
  scan(context, data.source(), {0, 1}, columns, 1, 0,
       [&](const Batch&, int) { ASSERT_LE(resident_bytes(), before + kBudget); });
  EXPECT_LE(resident_bytes(), before + 2 * kMiB);
}

TEST_F(Scan, ATableTooWideForTheBudgetStreamsThroughScratch) {
  constexpr size_t kRows = 30'000;
  TestTable table = grid(kRows, 90);
  Texts words(kRows);
  for (size_t row = 0; row < kRows; ++row) words[row].assign(row % 200, 'w');
  table.insert(table.begin() + 5, {"words", words});
  const Dataset data = parquet(table, kRows, 25'000);
  ASSERT_GT(data.source().reader_bytes(all_columns(data.source(), Reading::kNative)), 48 * kMiB);
  EXPECT_TRUE(streamed(data, quietly(1, "48MiB"))->Equals(*to_arrow(table)));
  EXPECT_THROW(streamed(data, quietly(1, "26MiB")), ResourceError);
}

}  // namespace
}  // namespace headrace::test
