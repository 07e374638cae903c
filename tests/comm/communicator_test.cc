#include "comm/communicator.h"

#include <bit>
#include <cmath>
#include <latch>
#include <numeric>

#include "comm/tensor_queue.h"
#include "headrace/error.h"
#include "support/checks.h"
#include "support/thread_ranks.h"

namespace headrace::test {
namespace {

// In one frame, just beyond it, and in several pieces.
constexpr size_t kCounts[] = {0, 1, 7, 5000, 33'001, 700'003};

template <class T>
Elements elements(std::vector<T>& values, TensorType type = TensorType::kFloat32) {
  return {reinterpret_cast<std::byte*>(values.data()), values.size(), type};
}

std::vector<float> floats_of(int rank, size_t count) {
  Draws draws(rank);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(std::pow(draws.between(-2, 2), 9));
  return values;
}

std::vector<float> sum_in_rank_order(int ranks, size_t count) {
  std::vector<float> sums = floats_of(0, count);
  for (int rank = 1; rank < ranks; ++rank) {
    std::ranges::transform(sums, floats_of(rank, count), sums.begin(), std::plus());
  }
  return sums;
}

std::string text_for(int from, int to, size_t size) {
  Draws draws(from * 100 + to);
  std::string text(size * ((from + 2 * to) % 3), '\0');
  for (char& c : text) c = static_cast<char>(draws.bits());
  return text;
}

template <class T>
T reduce(TensorType type, Reduction reduction, std::initializer_list<T> values) {
  std::vector<std::vector<T>> runs;
  std::vector<const std::byte*> terms;
  for (const T value : values) terms.push_back(elements(runs.emplace_back(37, value)).data);
  std::vector<T> out(37);
  reduce_terms(type, reduction, terms, out.size(), elements(out).data);
  using Bits = std::array<std::byte, sizeof(T)>;
  EXPECT_EQ(std::bit_cast<Bits>(out.front()), std::bit_cast<Bits>(out.back()));
  return out.back();
}

TEST(Reduction, EachTypeIsCombinedAsDocumented) {
  using enum Reduction;
  using enum TensorType;
  on_every_simd([] {
    EXPECT_EQ(reduce<int64_t>(kInt64, kSum, {int64_t{1} << 60, 1, 2}), (int64_t{1} << 60) + 3);
    EXPECT_EQ(reduce<int8_t>(kInt8, kAverage, {127, 127, 126}), 126);
    EXPECT_EQ(reduce<int32_t>(kInt32, kAverage, {-1, -2}), -2);
    EXPECT_EQ(reduce<uint8_t>(kUint8, kSum, {200, 100}), 44);
    EXPECT_EQ(reduce<uint8_t>(kBool, kSum, {1, 0, 1}), 1);
    EXPECT_EQ(reduce<uint8_t>(kBool, kProduct, {1, 0, 1}), 0);
    EXPECT_EQ(reduce<double>(kFloat64, kProduct, {1.5, -2, 3}), -9);
    EXPECT_EQ(reduce<float>(kFloat32, kMin, {2, -3, 1}), -3);
    EXPECT_TRUE(std::isnan(reduce<float>(kFloat32, kMax, {2, NAN, 3})));
    // The largest half, whose sum only float32 can hold.
    EXPECT_EQ(reduce<uint16_t>(kFloat16, kAverage, {0x7bff, 0x7bff}), 0x7bff);
    EXPECT_EQ(reduce<uint16_t>(kFloat16, kSum, {0x7bff, 0x7bff}), 0x7c00);
    // 256 + 1 + 1, where each 1 alone would be rounded away.
    EXPECT_EQ(reduce<uint16_t>(kBfloat16, kSum, {0x4380, 0x3f80, 0x3f80}), 0x4381);
  });
}

class Collectives : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Ranks, Collectives, testing::Values(1, 2, 3, 5));

TEST_P(Collectives, SumsHaveTheBitsOfRankOrderWhereverTheyLie) {
  run_ranks(GetParam(), [](const auto& comm) {
    for (const size_t count : kCounts) {
      const std::vector<float> sums = sum_in_rank_order(comm->size(), count);
      std::vector<float> values = floats_of(comm->rank(), count);
      std::vector<size_t> counts(comm->size());
      counts.back() = count / 3;
      counts.front() += count - counts.back();
      std::vector<float> own(counts[comm->rank()]);
      comm->reducescatter(elements(values), counts, Reduction::kSum, elements(own).data);
      const auto start = std::reduce(counts.begin(), counts.begin() + comm->rank());
      EXPECT_TRUE(std::equal(own.begin(), own.end(), sums.data() + start)) << count;
      comm->allreduce(elements(values), Reduction::kSum);
      EXPECT_TRUE(values == sums) << count;
    }
  });
}

TEST_P(Collectives, RaggedBytesReachTheirRanks) {
  run_ranks(GetParam(), [](const auto& comm) {
    const int rank = comm->rank();
    for (const size_t size : kCounts) {
      std::vector<std::string> parts(comm->size());
      for (int to = 0; to < comm->size(); ++to) parts[to] = text_for(rank, to, size);
      const std::vector<std::string> traded = comm->alltoall(parts);
      const std::vector<std::string> gathered = comm->allgather(parts[0]);
      for (int from = 0; from < comm->size(); ++from) {
        EXPECT_TRUE(traded[from] == text_for(from, rank, size)) << size;
        EXPECT_TRUE(gathered[from] == text_for(from, 0, size)) << size;
        EXPECT_TRUE(comm->broadcast(text_for(rank, 1, size), from) == text_for(from, 1, size));
      }
    }
  });
}

TEST(Communicator, CallsThatDifferFailOnEveryRankAndAreNamed) {
  run_ranks(3, [](const auto& comm) {
    std::vector<float> values(comm->rank() == 1 ? 990 : 500'000);
    const auto call = [&] { comm->allreduce(elements(values), Reduction::kSum); };
    EXPECT_TRUE(refuses<WorkerError>("rank 1 called allreduce (sum of 990 float32)", call));
  });
}

TEST(Communicator, AnErrorOfOneRankReachesTheOthersAndTheJobGoesOn) {
  run_ranks(3, [](const auto& comm) {
    const auto work = [&] {
      if (comm->rank() == 2) throw DataError("Row 5 is bad.");
      comm->barrier();
    };
    const auto call = [&] { comm->together("for a test", work); };
    EXPECT_TRUE(comm->rank() == 2 ? refuses<DataError>("Row 5", call)
                                  : refuses<WorkerError>("Rank 2 has failed: Row 5", call));
    EXPECT_TRUE(comm->any(comm->rank() == 1));
  });
}

TEST(Communicator, ARankThatLeavesOrStallsIsNamed) {
  std::latch joined(3);  // A failure also ends the start of a rank that lags.
  run_ranks(3, [&](const auto& comm) {
    joined.arrive_and_wait();
    if (comm->rank() == 1) return;
    EXPECT_TRUE(refuses<WorkerError>("Rank 1 has left", [&] { comm->barrier(); }));
  });
  std::latch others(2);
  const auto work = [&](Job& job) {
    if (job.comm()->rank() == 1) return others.wait();
    EXPECT_TRUE(refuses<WorkerError>("ranks 0, 2 waited in barrier; rank 1 made no call",
                                     [&] { job.comm()->barrier(); }));
    others.count_down();
  };
  run_job(3, work, {.timeout = 3, .stall_timeout = 1});
}

TEST(TensorQueue, CallsAreMatchedByNameInAnyOrder) {
  run_job(3, [](Job& job) {
    const int rank = job.comm()->rank();
    std::vector<std::vector<float>> values;
    for (const size_t count : kCounts) values.push_back(floats_of(rank, count));
    std::vector<TensorQueue::Handle> handles;
    for (size_t i = 0; i < values.size(); ++i) {
      std::vector<float>& own = values[(i + 2 * rank) % values.size()];
      handles.push_back(job.tensors().submit(
          {.kind = TensorCall::Kind::kAllreduce,
           .name = std::to_string(own.size()),
           .tensors = {{elements(own).data, TensorType::kFloat32, {std::ssize(own)}}}}));
    }
    job.comm()->barrier();  // The engine's calls go on beside them.
    for (const auto& handle : handles) {
      ASSERT_TRUE(job.tensors().wait(handle, std::chrono::minutes(2)));
      TensorQueue::result(handle);
    }
    for (const auto& sums : values) EXPECT_TRUE(sums == sum_in_rank_order(3, sums.size()));
  });
}

}  // namespace
}  // namespace headrace::test
