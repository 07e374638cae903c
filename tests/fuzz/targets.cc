#include "fuzz/targets.h"

#include <arrow/c/abi.h>
#include <sys/socket.h>

#include <array>
#include <fstream>
#include <nlohmann/json.hpp>

#include "comm/rendezvous.h"
#include "core/bytes.h"
#include "core/error.h"
#include "core/hash.h"
#include "headrace/headrace.h"
#include "runtime/manifest.h"
#include "support/temp_folder.h"

namespace headrace::test {
namespace {

using namespace std::string_literals;

const Resources kSmall = {
    .threads = 1, .memory = "256MiB", .quiet = true, .on_message = [](auto) {}};
const std::string kSamples = HEADRACE_SAMPLES;

// Takes a number below `count` off the front.
size_t choose(std::string_view& input, size_t count) {
  if (input.empty()) return 0;
  const size_t choice = static_cast<uint8_t>(input[0]) % count;
  input.remove_prefix(1);
  return choice;
}

std::string put(const std::string& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string contents(const std::string& path) {
  return read_whole(*local_file_system()->open(path));
}

void read_all(const Dataset& data) {
  data.describe(kSmall);
  ArrowArrayStream stream;
  data.to_arrow(&stream, kSmall);
  const std::shared_ptr<void> owner(nullptr, [&](void*) { stream.release(&stream); });
  uint64_t rows = 0;
  for (ArrowArray batch;; batch.release(&batch)) {
    if (stream.get_next(&stream, &batch) != 0) throw DataError(stream.get_last_error(&stream));
    if (batch.release == nullptr) break;
    rows += batch.length;
  }
  HEADRACE_CHECK(rows == data.num_rows(kSmall));
}

void run_csv(std::string_view input) {
  static const std::vector<ReadOptions> kDialects = {
      {},
      {.bad_rows = "skip"},
      {.separator = "::", .quotes = "no"},
      {.separator = ";", .decimal = "comma", .date_order = "dmy"},
      {.header = "no", .empty_rows = "keep"},
      {.encoding = "shift_jis", .skip_rows = 1},
      {.column_types = {"*:float"}, .bad_rows = "skip"},
      {.column_types = {"*:timestamp"}, .null_values = {{"-"}}},
  };
  const ReadOptions& dialect = kDialects[choose(input, kDialects.size())];
  const TempFolder folder;
  read_all(Dataset(put(folder / "rows.csv", input), dialect));
}

std::vector<std::string> csv_seeds() {
  return {"\0id,name,price,ok\n1,\"a, \"\"b\"\"\nc\",2.5e3,true\r\n2,NA,-.5,False\n"s,
          "\0Report\n\nday\tsum\n2024-02-29\t$1,000.50\n2024-03-01\t12\n"s,
          "\0\xff\xfex\0,\0y\0\n\0001\0,\0002\0\n\0"s,
          "\1a|b\n1|caf\xe9\n3\n4|x\n",
          "\2user::item\n1::\"2\n",
          "\3day;sum\n31.12.2023;1.234,5\n01.02.2024;7\n",
          "\0041,2\n,\n3,4\n",
          "\5title\nx,y\n\x82\xa0,1\n",
          "\6x,y\n1,inf\nz,2\n",
          "\7at\n2024-01-02T03:04:05.678+01:00\n-\n"};
}

void run_libsvm(std::string_view input) {
  const TempFolder folder;
  read_all(Dataset(put(folder / "rows.svm", input)));
}

std::vector<std::string> libsvm_seeds() {
  return {"1 1:0.5 7:-2e3\n0 2:1 # note\n", "2 qid:1 0:1 3:4\r\n0 qid:2 1:.25\n"};
}

struct Sample {
  std::string name;
  uint64_t generation = 0;
  Json manifest;
};

const std::vector<Sample>& samples() {
  static const auto kAll = [] {
    std::vector<Sample> all;
    for (const char* name :
         {"gbt", "random-forest", "wide-deep", "ensemble", "with-workflow", "workflow", "tables"}) {
      const std::string folder = join_path(kSamples, name);
      const uint64_t generation = list_generations(*local_file_system(), folder).at(0);
      all.push_back({name, generation, read_manifest(*local_file_system(), folder, generation)});
    }
    return all;
  }();
  return kAll;
}

void use_table(EmbeddingTable table) {
  ExportedRows batch;
  table.export_next(100, batch);
  const std::vector<std::string_view> texts(batch.texts.begin(), batch.texts.end());
  if (table.options().optimizer.index() != 0)
    table.apply_gradients(texts.empty() ? Keys(batch.numbers) : Keys(texts), batch.rows);
}

void use_sample(const Sample& sample, const TempFolder& folder) {
  static const Dataset kRows = Dataset(join_path(kSamples, "rows.csv")).head(8);
  if (sample.name == "workflow")
    return read_all(Workflow::load(folder.path()).transform(kRows, {}, kSmall));
  if (sample.name == "tables") {
    for (const char* name : {"numbers", "strings"})
      use_table(EmbeddingTable::load(folder.path(), {kSmall}, {.name = name}));
    return;
  }
  const Model model = Model::load(folder.path(), {kSmall});
  model.describe();
  model.predict(kRows, kSmall);
  model.evaluate(kRows, {}, kSmall);
  if (sample.name != "gbt" && sample.name != "random-forest") return;
  model.importances();
  model.shap_values(kRows, kSmall);
  for (const char* format : {"onnx", "lightgbm"}) model.export_to(folder / format, format, kSmall);
}

// With a good checksum, so that the parsers see what is behind it.
void use_with_manifest(const Sample& sample, const TempFolder& folder, std::string_view body) {
  for (const StoredPart& part : parts_of(sample.manifest, sample.generation)) {
    std::error_code is_replaced;
    std::filesystem::create_symlink(join_path(join_path(kSamples, sample.name), part.file_name()),
                                    folder / part.file_name(), is_replaced);
  }
  put(folder / SnapshotFile{sample.generation}.name(),
      fmt::format("headrace-snapshot {}\n{}", to_hex(hash_bytes(body)), body));
  use_sample(sample, folder);
}

void run_manifest(std::string_view input) {
  const Sample& sample = samples()[choose(input, samples().size())];
  use_with_manifest(sample, TempFolder(), input);
}

std::vector<std::string> manifest_seeds() {
  std::vector<std::string> seeds;
  for (const Sample& sample : samples())
    seeds.push_back(static_cast<char>(seeds.size()) + sample.manifest.dump());
  return seeds;
}

void run_part(std::string_view input) {
  const Sample& sample = samples()[choose(input, samples().size())];
  const std::vector<StoredPart> parts = parts_of(sample.manifest, sample.generation);
  const size_t chosen = choose(input, parts.size());
  const TempFolder folder;
  put(folder / parts[chosen].file_name(), input);
  Json manifest = sample.manifest;
  manifest["parts"][chosen].update({{"size", input.size()}, {"xxh3", to_hex(hash_bytes(input))}});
  use_with_manifest(sample, folder, manifest.dump());
}

std::vector<std::string> part_seeds() {
  std::vector<std::string> seeds;
  for (char i = 0; const Sample& sample : samples()) {
    for (char j = 0; const StoredPart& part : parts_of(sample.manifest, sample.generation)) {
      seeds.push_back(std::string{i, j++} +
                      contents(join_path(join_path(kSamples, sample.name), part.file_name())));
    }
    ++i;
  }
  return seeds;
}

// The types, the size of the keys' file, both files, and after a slash the end of their names.
void run_tfra(std::string_view input) {
  constexpr std::array kKeys = {"int64", "int32", "string"};
  constexpr std::array kValues = {"float32", "float16", "bfloat16"};
  EmbeddingOptions options = {.dim = 2};
  options.key_dtype = kKeys[choose(input, 3)];
  options.value_dtype = kValues[choose(input, 3)];
  const size_t key_bytes = choose(input, 256);
  const std::string_view files = input.substr(0, input.rfind('/'));
  const std::string stem(input.substr(std::min(input.size(), files.size() + 1), 100));
  const TempFolder folder;
  put(folder / (stem + "-keys"), files.substr(0, key_bytes));
  put(folder / (stem + "-values"), files.substr(std::min(key_bytes, files.size())));
  EmbeddingTable table(options, {kSmall});
  table.import_tfra(folder.path());
  use_table(table);
}

std::vector<std::string> tfra_seeds() {
  const std::string name = "/users_mht_1of1_rank0_size1";
  return {"\0\0\x08"s + "longkey." + "twofloat" + name, "\1\1\x08"s + "key1key2row1row2" + name,
          "\2\2\x18"s + "\x0ctea" + std::string(20, '\0') + "half" + name};
}

constexpr std::string_view kSecret = "what the workers of this job know";

// A ticket, and the same bytes from a stranger.
void run_greeting(std::string_view input) {
  Ticket::parse(std::string(input));
  std::array<int, 2> ends{};
  HEADRACE_CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  const Descriptor stranger(ends[0]);
  Link link(Descriptor(ends[1]), std::string(kSecret), Link::Side::kHub);
  for (size_t done = 0; done < input.size(); done += 29) {
    const std::string_view piece = input.substr(done, 29);
    send(stranger.number(), piece.data(), piece.size(), MSG_NOSIGNAL);
    link.pump();
  }
  HEADRACE_CHECK(!link.is_trusted() && !link.take());
}

std::vector<std::string> greeting_seeds() {
  return {"[::1]:4000 secret",
          "headrace hub 1\n" + std::string(32, 'r') + "\x10" + std::string(7 + 16, '\0')};
}

// Messages to a hub on loopback, from two workers that know its secret.
void run_hub(std::string_view input) {
  Descriptor listener = listen_on({kLoopback});
  const Ticket ticket{own_end(listener), std::string(kSecret)};
  const Hub hub(std::move(listener), ticket.secret, 2, {}, "task");
  const auto join = [&] { return reach_hub([&] { return std::optional(ticket); }, "", 10, [] {}); };
  std::array<Link, 2> links = {join(), join()};
  for (ByteReader in(input, "The input"); !in.at_end();) {
    Link& link = links[in.get<uint8_t>() % 2];
    const Message message{in.get<Message::Kind>(), in.get<int>(), in.get_vector<int64_t>(),
                          in.get_vector<std::string>()};
    // The answer to a request for the task shows that the hub has got that far.
    link.send(message);
    if (message.kind != Message::Kind::kTask) link.send({.kind = Message::Kind::kTask});
    for (bool is_answered = false; !is_answered && !link.has_ended();) {
      link.socket().wait(link.events(), kTickSeconds);
      link.pump();
      while (const auto answer = link.take()) is_answered |= answer->kind == Message::Kind::kTask;
    }
  }
}

std::vector<std::string> hub_seeds() {
  using Kind = Message::Kind;
  std::vector<std::string> seeds;
  for (const Kind last :
       {Kind::kShare, Kind::kBeat, Kind::kFailure, Kind::kLeave, Kind::kResult, Kind::kAttend}) {
    ByteWriter out;
    for (const Kind kind : {Kind::kJoin, last}) {
      for (const int rank : {0, 1}) {
        out.put(static_cast<uint8_t>(rank));
        out.put(kind);
        out.put(rank);
        out.put(std::vector<int64_t>{2, 1, 1});
        out.put(std::vector<std::string>{HEADRACE_VERSION, "here"});
      }
    }
    seeds.push_back(out.bytes());
  }
  return seeds;
}

constexpr std::array<FuzzTarget, 7> kTargets = {{
    {"csv", run_csv, csv_seeds},
    {"libsvm", run_libsvm, libsvm_seeds},
    {"manifest", run_manifest, manifest_seeds},
    {"part", run_part, part_seeds},
    {"tfra", run_tfra, tfra_seeds},
    {"greeting", run_greeting, greeting_seeds},
    {"hub", run_hub, hub_seeds},
}};

}  // namespace

std::span<const FuzzTarget> fuzz_targets() { return kTargets; }

}  // namespace headrace::test
