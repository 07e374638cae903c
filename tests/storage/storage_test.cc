#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>

#include "headrace/dataset.h"
#include "headrace/error.h"
#include "runtime/context.h"
#include "support/checks.h"
#include "support/simulated_file_system.h"
#include "support/temp_folder.h"

namespace headrace::test {
namespace {

using Items = std::vector<uint32_t>;

Items read_items(const BlockStore& store, size_t first, size_t count) {
  const auto items = store.read<uint32_t>(first, count);
  return {items.get(), items.get() + count};
}

// Blocks often straddle a multiple of 2 MiB, where memory may end and the file begin.
void change_both(BlockStore& store, Items& plain, Draws& draws) {
  const size_t near_edge = (1 + draws.below(2)) * 2 * kMiB / 4 - draws.below(2000);
  const size_t first = draws.below(2) == 0 ? near_edge : draws.below(plain.size());
  const size_t count = std::min(1 + draws.below(3000), plain.size() - first);
  const auto value = static_cast<uint32_t>(draws.bits());
  const auto change = [&](uint32_t* items) {
    for (size_t i = 0; i < count; i += 3) items[i] += value;
  };
  ASSERT_TRUE(
      std::ranges::equal(read_items(store, first, count), std::span(plain).subspan(first, count)));
  const size_t choice = draws.below(3);
  if (choice != 0) change(&plain[first]);
  if (choice == 1) store.write(first, count, &plain[first]);
  if (choice == 2) {
    std::vector<std::byte> buffer(count * 4, std::byte{0xAB});
    store.edit<uint32_t>(first, count, buffer, change);
  }
}

TEST(BlockStore, BehavesAsAPlainArrayWhereverItsBytesAre) {
  const TempFolder folder;
  for (uint64_t seed = 0; seed < 4; ++seed) {
    SCOPED_TRACE(seed);
    Draws draws(seed);
    Items plain(5 * kMiB / 4 + 11);
    Budget budget(6 * kMiB, 0);
    const auto file = local_file_system()->create(folder / std::to_string(seed));
    BlockStore store(budget, plain.size() * 4, [file] { return std::shared_ptr(file); });
    for (int move = 0; move < 25; ++move) {
      const size_t most = draws.below(8) * kMiB;
      store.keep_in_memory(most);
      ASSERT_LE(store.bytes_in_memory(), most);
      ASSERT_EQ(budget.available(), budget.limit() - store.bytes_in_memory());
      for (size_t left = draws.below(3) * 20; left > 0; --left) change_both(store, plain, draws);
      if (draws.below(5) == 0) store.flush();
      ASSERT_TRUE(read_items(store, 0, plain.size()) == plain) << "after move " << move;
    }
    store.flush();
    BlockStore reopened(budget, file);
    store.keep_in_memory(0);
    reopened.keep_in_memory(seed * 2 * kMiB);
    EXPECT_TRUE(read_items(reopened, 0, plain.size()) == plain);
  }
}

TEST(BlockStore, AMoveThatFailsLosesNothing) {
  const Items items = {1, 2, 3, 4, 5};
  for (const Fault fault : {Fault::kOneError, Fault::kFull}) {
    for (uint64_t operation = 0; operation < 4; ++operation) {
      SimulatedFileSystem files;
      Budget budget(kMiB, 0);
      BlockStore store(budget, 20, [&] { return files.create_scratch(""); });
      store.keep_in_memory(20);
      store.write(0, 5, items.data());
      EXPECT_TRUE(files.trace().empty()) << "what fits needs no file";
      const Outcome outcome = files.run(operation, fault, 0, [&] {
        store.keep_in_memory(0);
        store.keep_in_memory(20);
      });
      EXPECT_EQ(outcome.error.has_value(), fault == Fault::kOneError || operation < 3);
      EXPECT_EQ(read_items(store, 0, 5), items);
      EXPECT_EQ(budget.available(), kMiB - store.bytes_in_memory());
    }
  }
}

TEST(LocalFiles, ScratchHasNoName) {
  const TempFolder folder;
  const auto files = local_file_system();
  const auto file = files->create_scratch(folder / "a/b");
  file->allocate(10);
  EXPECT_EQ(file->size(), 10U);
  EXPECT_TRUE(files->list(folder / "a/b").empty());
  EXPECT_TRUE(refuses<ResourceError>("of disk", [&] { file->allocate(uint64_t{1} << 60); }));
  EXPECT_TRUE(refuses<IoError>("ends before", [&] { file->map(0, 100'000); }));
}

TEST(LocalFiles, ScratchIsRefusedOnAFileSystemInMemory) {
  struct statfs disk{};
  if (statfs("/dev/shm", &disk) != 0 || disk.f_type != TMPFS_MAGIC) {
    GTEST_SKIP() << "/dev/shm is not a tmpfs here.";
  }
  EXPECT_TRUE(refuses<ResourceError>("tmpfs", [] { const Context context({1, "", "/dev/shm"}); }));
}

TEST(LocalFiles, ALockIsHeldUntilItIsDropped) {
  const TempFolder folder;
  auto lock = local_file_system()->try_lock(folder.path());
  EXPECT_TRUE(lock);
  EXPECT_FALSE(local_file_system()->try_lock(folder.path()));
  lock.reset();
  EXPECT_TRUE(local_file_system()->try_lock(folder.path()));
}

TEST(LocalFiles, AClaimReplacesOnlyAFileThatNobodyHolds) {
  const TempFolder folder;
  auto file = local_file_system()->claim(folder / "partial");
  file->write_at(0, std::as_bytes(std::span("half")));
  EXPECT_FALSE(local_file_system()->claim(folder / "partial"));
  EXPECT_EQ(local_file_system()->info(folder / "partial").size, 5);
  file.reset();
  EXPECT_EQ(local_file_system()->claim(folder / "partial")->size(), 0);
}

TEST(LocalFiles, CreateNeverReplacesAFile) {
  const TempFolder folder;
  const auto files = local_file_system();
  files->create(folder / "a")->allocate(3);
  EXPECT_TRUE(refuses<IoError>(folder / "a", [&] { files->create(folder / "a"); }));
  EXPECT_EQ(files->info(folder / "a").size, 3U);
}

TEST(LocalFiles, APathWithANulByteIsRefusedAndNotCutShort) {
  const TempFolder folder;
  local_file_system()->create(folder / "a.csv");
  std::string path = folder / "a.csv" + '\0' + "b";
  EXPECT_TRUE(refuses<OptionError>("a.csv\\x00b", [&] { file_system_for(path); }));
  EXPECT_TRUE(refuses<OptionError>("NUL", [&] { const Dataset data(path); }));
  const Resources resources{.scratch = folder.path() + '\0' + "b"};
  EXPECT_TRUE(refuses<OptionError>("NUL", [&] { const Context context(resources); }));
}

}  // namespace
}  // namespace headrace::test
