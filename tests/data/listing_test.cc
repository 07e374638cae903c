#include "data/listing.h"

#include <sys/stat.h>

#include "data/reading.h"

namespace headrace::test {
namespace {

class Listing : public testing::Test {
 protected:
  void make(const Texts& names) {
    for (const std::string& name : names) write_file(folder / name, "name\n" + name + "\n");
  }
  Texts listed(std::string_view path) { return texts(Dataset(folder / path), "name"); }

  TempFolder folder;
};

TEST_F(Listing, FoldersAreReadInByteOrderWithoutWhatWritersLeave) {
  make({"b", "a9", "a10", "B", "sub/x", "sub.csv", "_SUCCESS", ".b.crc", "_temporary/y",
        "_metadata", "schema.pbtxt"});
  write_file(folder / "empty", "");
  EXPECT_THAT(listed(""), ElementsAre("B", "a10", "a9", "b", "sub.csv", "sub/x"));
}

TEST_F(Listing, GlobsMatchPartByPart) {
  make({"d1/a.csv", "d1/b.txt", "d1/_c.csv", "d2/a.csv", "d2/deep/c.csv", "top.csv", "odd[1].csv"});
  EXPECT_THAT(listed("d?/*.csv"), ElementsAre("d1/a.csv", "d2/a.csv"));
  EXPECT_THAT(listed("d[2]"), ElementsAre("d2/a.csv", "d2/deep/c.csv"));
  EXPECT_THAT(listed("**/[ct]*.csv"), ElementsAre("d2/deep/c.csv", "top.csv"));
  EXPECT_THAT(listed("d1/_*"), ElementsAre("d1/_c.csv"));
  EXPECT_THAT(listed("odd[1].csv"), ElementsAre("odd[1].csv"));
}

TEST_F(Listing, AListIsReadInNameOrderAndMayNotRepeat) {
  make({"a", "b"});
  EXPECT_THAT(texts(Dataset(Texts{folder / "b", folder / "a"}), "name"), ElementsAre("a", "b"));
  EXPECT_THAT(error_of<OptionError>([&] { Dataset(Texts{folder / "a", folder.path()}); }),
              HasSubstr("twice"));
  EXPECT_THROW(Dataset(Texts{}), OptionError);
}

TEST_F(Listing, TablesWhoseFilesAreNotTheirRowsAreRefused) {
  make({"delta/a", "delta/_delta_log/0.json", "ice/data/a", "ice/metadata/v1.metadata.json",
        "plain/metadata/a", "plain/x=1.csv"});
  const auto error = [&](const char* path) { return error_of([&] { listed(path); }); };
  EXPECT_THAT(error("delta"), HasSubstr("Delta"));
  EXPECT_THAT(error("delta/*"), HasSubstr("Delta"));
  EXPECT_THAT(error("ice"), HasSubstr("Iceberg"));
  EXPECT_THAT(listed("plain"), ElementsAre("plain/metadata/a", "plain/x=1.csv"));
}

TEST_F(Listing, PathsWithoutDataAreNamed) {
  make({"none/_SUCCESS", "loop/a"});
  std::filesystem::create_directory_symlink(folder / "loop", folder / "loop/again");
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const auto error = [&](const char* path) { return error_of<IoError>([&] { listed(path); }); };
  EXPECT_THAT(error("absent.csv"), HasSubstr("absent.csv' does not exist"));
  EXPECT_THAT(error("*.csv"), HasSubstr("No file matches"));
  EXPECT_THAT(error("none"), HasSubstr("holds no data files"));
  EXPECT_THAT(error("pipe"), HasSubstr("pipe or a device"));
  EXPECT_THAT(error("loop"), HasSubstr("link"));
}

TEST_F(Listing, TheFingerprintOpensNoFileAndFollowsChanges) {
  make({"a", "b"});
  const auto files = std::make_shared<WatchedFiles>();
  const uint64_t before = open_files({folder.path()}, files)->fingerprint();
  EXPECT_EQ(open_files({folder / "./*"}, files)->fingerprint(), before);
  write_file(folder / "b", "name\nanother\n");
  EXPECT_NE(open_files({folder.path()}, files)->fingerprint(), before);
  EXPECT_EQ(files->opened, 0);
}

}  // namespace
}  // namespace headrace::test
