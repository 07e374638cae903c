#include "runtime/snapshot.h"

#include <nlohmann/json.hpp>

#include "data/reading.h"
#include "runtime/manifest.h"
#include "support/checks.h"
#include "support/simulated_file_system.h"
#include "support/thread_ranks.h"

namespace headrace::test {
namespace {

using Names = std::vector<std::string>;

constexpr SnapshotKind kSingle{.name = "sample", .version = 2};
constexpr SnapshotKind kDouble{.name = "sample", .version = 2, .keeps_previous = true};
const std::string kFolder = "runs/a";

std::string text_for(int value, const std::string& part) {
  return part + std::string(20 + value, static_cast<char>('a' + value));
}

void commit_value(SnapshotWriter& writer, int value) {
  writer.append("first", "first");
  writer.append("second", text_for(value, "second"));
  writer.append("first", text_for(value, ""));
  writer.add("empty");
  writer.commit(value);
}

void store(FileSystem& files, const SnapshotKind& kind, int first, int last,
           int* returned = nullptr) {
  Communicator alone;
  SnapshotWriter writer(files, alone, kFolder, kind);
  if (const auto found = Snapshot::open(files, kFolder, kind)) writer.follow(*found);
  for (int value = first; value <= last; ++value) {
    commit_value(writer, value);
    if (returned != nullptr) *returned = value;
  }
}

// 0 if nothing is intact. Fails the test if the parts are not all of one commit.
int stored_value(FileSystem& files, std::string* damage = nullptr) {
  const auto note = [&](const std::string& found) { *damage += found; };
  const auto snapshot = Snapshot::open(files, kFolder, kDouble,
                                       damage != nullptr ? SnapshotHooks{note} : SnapshotHooks{});
  if (!snapshot) return 0;
  const int value = snapshot->meta();
  EXPECT_EQ(snapshot->read("first"), text_for(value, "first"));
  EXPECT_EQ(snapshot->read("second"), text_for(value, "second"));
  EXPECT_EQ(snapshot->read("empty"), "");
  return value;
}

// Returns whether the fault was met.
bool commit_through_fault(const SnapshotKind& kind, int before, uint64_t operation, Fault fault,
                          uint64_t seed) {
  SimulatedFileSystem files;
  if (before > 0) store(files, kind, 1, before);
  int returned = before;
  const Outcome outcome = files.run(operation, fault, seed,
                                    [&] { store(files, kind, before + 1, before + 3, &returned); });
  EXPECT_TRUE(mentions(outcome.error.value_or("simulated"), "simulated"));
  // The power may also fail just after another fault.
  for (const bool cut : {false, true}) {
    if (cut) files.cut_power(seed);
    const int found = stored_value(files);
    EXPECT_TRUE(found == returned || (outcome.error && found == returned + 1))
        << "found " << found << " after commit " << returned;
  }
  store(files, kind, 8, 9);
  EXPECT_EQ(stored_value(files), 9);
  EXPECT_EQ(files.list(kFolder).size(), kind.keeps_previous ? 8U : 4U);
  return outcome.met_fault;
}

TEST(Snapshot, AFaultAtAnyOperationLeavesTheLastCommitOrTheNewOne) {
  for (const SnapshotKind& kind : {kSingle, kDouble}) {
    for (const Fault fault : kFaults) {
      for (uint64_t seed = 0; seed < (fault == Fault::kPowerCut ? 8 : 2); ++seed) {
        uint64_t operation = 0;
        while (commit_through_fault(kind, seed % 4 == 1 ? 0 : 2, operation, fault, seed)) {
          ASSERT_FALSE(HasFailure()) << "fault " << static_cast<int>(fault) << " at operation "
                                     << operation << ", seed " << seed;
          ++operation;
        }
        EXPECT_GT(operation, 50U);
      }
    }
  }
}

TEST(Snapshot, OneThatIsNotDurableMayBeLostButIsNeverMixed) {
  int lost = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SimulatedFileSystem files;
    store(files, {.name = "sample", .durable = false}, 1, 2);
    files.cut_power(seed);
    lost += stored_value(files) == 0 ? 1 : 0;
  }
  EXPECT_GT(lost, 0);
  EXPECT_LT(lost, 200);
}

TEST(Snapshot, EveryCutAndFlippedBitIsNamedAndTheOlderGenerationUsed) {
  SimulatedFileSystem files;
  store(files, kDouble, 1, 2);
  for (const char* part : {"", "first", "second", "empty"}) {
    const std::string path = join_path(kFolder, SnapshotFile{2, part}.name());
    const std::string intact = files.contents(path);
    Names damaged = {intact + '\0'};
    for (size_t i = 0; i < intact.size(); ++i) {
      damaged.push_back(intact.substr(0, i));
      for (int bit = 0; bit < 8; ++bit) {
        damaged.emplace_back(intact)[i] = static_cast<char>(intact[i] ^ 1 << bit);
      }
    }
    for (const std::string& bytes : damaged) {
      files.put(path, bytes);
      std::string damage;
      ASSERT_EQ(stored_value(files, &damage), 1) << bytes;
      ASSERT_TRUE(mentions(damage, path));
    }
    files.remove(path);
    std::string damage;
    EXPECT_EQ(stored_value(files, &damage), 1);
    // Without its manifest a generation was never committed.
    EXPECT_EQ(damage, *part == '\0' ? "" : "'" + path + "' is missing.");
    files.put(path, intact);
    EXPECT_EQ(stored_value(files), 2);
  }
}

TEST(Snapshot, TheGenerationKeptAsPreviousIsTheIntactOne) {
  SimulatedFileSystem files;
  store(files, kDouble, 1, 2);
  files.put(join_path(kFolder, SnapshotFile{2, "first"}.name()), "");
  store(files, kDouble, 3, 3);
  EXPECT_EQ(stored_value(files), 3);
  files.put(join_path(kFolder, SnapshotFile{3}.name()), "");
  EXPECT_EQ(stored_value(files), 1);
}

TEST(Snapshot, PartsStayReadableAfterAWriterRemovesThem) {
  SimulatedFileSystem files;
  store(files, kSingle, 1, 1);
  const auto old = Snapshot::open(files, kFolder, kSingle);
  store(files, kSingle, 2, 2);
  EXPECT_EQ(old->read("second"), text_for(1, "second"));
  EXPECT_TRUE(refuses<SnapshotError>("no part 'third'", [&] { old->read("third"); }));
}

TEST(Snapshot, AReaderThatIsOvertakenFindsTheNewGeneration) {
  SimulatedFileSystem files;
  store(files, kSingle, 1, 1);
  bool overtaken = false;
  const auto found = Snapshot::open(files, kFolder, kSingle,
                                    {[](const std::string& damage) { ADD_FAILURE() << damage; },
                                     [&] {
                                       if (!std::exchange(overtaken, true)) {
                                         store(files, kSingle, 2, 2);
                                       }
                                     }});
  ASSERT_TRUE(found);
  EXPECT_EQ(found->generation(), 2U);
}

TEST(Snapshot, TheKindIsFoundThoughAWriterRemovesTheListedManifest) {
  const TempFolder folder;
  WatchedFiles files;
  Communicator alone;
  SnapshotWriter writer(files, alone, folder / "s", kSingle);
  commit_value(writer, 1);
  files.before_open = [&] { commit_value(writer, 2); };
  EXPECT_EQ(Snapshot::kind_at(files, folder / "s"), "sample");
  EXPECT_EQ(list_generations(files, folder / "s"), std::vector<uint64_t>{2});
}

TEST(Snapshot, AFolderThatHoldsAnythingElseIsRefusedAndLeftAlone) {
  for (const char* name : {"notes.txt", "manifest-1.hr", "part-00000009-A.hr", "part-x.hr"}) {
    SimulatedFileSystem files;
    store(files, kSingle, 1, 1);
    files.put(join_path(kFolder, name), "mine");
    const Names before = files.list(kFolder);
    EXPECT_TRUE(refuses<SnapshotError>(name, [&] { store(files, kSingle, 2, 2); }));
    EXPECT_EQ(files.list(kFolder), before);
  }
  SimulatedFileSystem files;
  files.make_folder("runs");
  files.put(kFolder, "mine");
  EXPECT_TRUE(refuses<SnapshotError>("is a file", [&] { store(files, kSingle, 1, 1); }));
  EXPECT_EQ(files.contents(kFolder), "mine");
}

TEST(Snapshot, AnotherKindAndANewerVersionAreRefusedByReadersAndWriters) {
  SimulatedFileSystem files;
  Communicator alone;
  store(files, kSingle, 1, 1);
  const auto expect_refusal = [&](const SnapshotKind& kind, const std::string& words) {
    EXPECT_TRUE(refuses<SnapshotError>(words, [&] { Snapshot::open(files, kFolder, kind); }));
    EXPECT_TRUE(refuses<SnapshotError>(
        words, [&] { const SnapshotWriter writer(files, alone, kFolder, kind); }));
  };
  expect_refusal({.name = "model"}, "holds a sample, not a model");
  expect_refusal({.name = "sample", .version = 1}, "version 2");
  EXPECT_EQ(Snapshot::open(files, kFolder, {.name = "sample", .version = 3})->version(), 2);
  EXPECT_EQ(Snapshot::kind_at(files, kFolder), "sample");
  files.put(join_path(kFolder, SnapshotFile{2}.name()), encode_manifest({{"layout", 7}}));
  expect_refusal(kSingle, "version 7");
}

TEST(Snapshot, AManifestOfTheWrongShapeIsDamage) {
  SimulatedFileSystem files;
  store(files, kDouble, 1, 2);
  const Json intact = read_manifest(files, kFolder, 2);
  for (const char* place : {"/layout", "/kind", "/version", "/parts", "/parts/1", "/parts/1/name",
                            "/parts/1/size", "/parts/1/xxh3"}) {
    for (const Json& value : {Json(), Json(-1), Json(0.5), Json::object(), Json::array({1})}) {
      Json manifest = intact;
      manifest[Json::json_pointer(place)] = value;
      files.put(join_path(kFolder, SnapshotFile{2}.name()), encode_manifest(manifest));
      EXPECT_EQ(stored_value(files), 1) << place << " = " << value.dump();
    }
  }
}

TEST(Snapshot, ASecondWriterIsRefusedAndDisturbsNothing) {
  SimulatedFileSystem files;
  Communicator alone;
  SnapshotWriter writer(files, alone, kFolder, kSingle);
  writer.append("early", "begun");
  EXPECT_TRUE(refuses<SnapshotError>("Another run", [&] { store(files, kSingle, 5, 5); }));
  commit_value(writer, 1);
  EXPECT_EQ(stored_value(files), 1);
}

TEST(Snapshot, OnAStoreTheNewerWriterTakesOverAtAnyMoment) {
  for (const bool amid_commit : {false, true}) {
    SimulatedFileSystem files;
    files.remote = true;
    Communicator alone;
    std::optional<SnapshotWriter> older(std::in_place, files, alone, kFolder, kDouble);
    std::optional<SnapshotWriter> newer;
    const auto take_over = [&] {
      if (!newer) commit_value(newer.emplace(files, alone, kFolder, kDouble), 5);
    };
    commit_value(*older, 1);
    older->append("first", "late");
    if (!amid_commit) take_over();
    EXPECT_TRUE(refuses<SnapshotError>("taken over", [&] { older->commit(2, take_over); }));
    EXPECT_TRUE(refuses<SnapshotError>("taken over", [&] { older->commit(2); }));
    older.reset();
    EXPECT_EQ(stored_value(files), 5);
    commit_value(*newer, 6);
    newer.reset();
    EXPECT_EQ(stored_value(files), 6);
    EXPECT_EQ(files.list(kFolder).size(), 8);
  }
}

TEST(Snapshot, OnAStoreWritersThatBeginTogetherShareNoGeneration) {
  SimulatedFileSystem files;
  files.remote = true;
  store(files, kSingle, 1, 1);
  files.before_create = [&] { store(files, kSingle, 2, 2); };
  Communicator alone;
  SnapshotWriter(files, alone, kFolder, kSingle).append("first", "never committed");
  EXPECT_EQ(stored_value(files), 2);
}

TEST(Snapshot, OnAStoreAFaultAtAnyOperationLeavesTheLastCommitOrTheNext) {
  for (uint64_t operation = 0;; ++operation) {
    SimulatedFileSystem files;
    files.remote = true;
    store(files, kDouble, 1, 1);
    int returned = 1;
    const Outcome outcome = files.run(operation, Fault::kLastingErrors, 0,
                                      [&] { store(files, kDouble, 2, 3, &returned); });
    const int found = stored_value(files);
    ASSERT_TRUE(found == returned || found == returned + 1) << operation;
    store(files, kDouble, 4, 5);
    ASSERT_EQ(stored_value(files), 5);
    ASSERT_EQ(files.list(kFolder).size(), 8) << operation;
    if (!outcome.met_fault) break;
  }
}

TEST(Snapshot, AWriterThatCommitsNothingLeavesNothing) {
  SimulatedFileSystem files;
  Communicator alone;
  SnapshotWriter(files, alone, "new", kSingle).append("part", "bytes");
  EXPECT_EQ(files.list(""), Names());
}

TEST(Snapshot, OneCommitHoldsThePartsOfEveryRank) {
  SimulatedFileSystem files;
  store(files, kSingle, 1, 1);
  run_ranks(3, [&](const std::shared_ptr<Communicator>& comm) {
    SnapshotWriter writer(files, *comm, kFolder, kSingle);
    for (int value = 2; value <= 3; ++value) {
      writer.append("rank_" + std::to_string(comm->rank()), std::to_string(value * comm->rank()));
      writer.commit(value);
    }
  });
  files.cut_power(0);
  const auto found = Snapshot::open(files, kFolder, kSingle);
  ASSERT_TRUE(found);
  EXPECT_EQ(found->read("rank_0") + found->read("rank_1") + found->read("rank_2"), "036");
}

}  // namespace
}  // namespace headrace::test
