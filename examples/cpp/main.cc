// Trains on a CSV file, evaluates, saves, loads and predicts.
//
// Usage: example [FOLDER]
#include <headrace/headrace.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>

namespace {

// Invents trips that tend to be late when they are long, at rush hour or by bus.
void write_trips(const std::filesystem::path& path, int rows, unsigned seed) {
  std::mt19937 random(seed);
  std::ofstream file(path);
  file << "distance,hour,vehicle,late\n";
  for (int row = 0; row < rows; ++row) {
    const auto distance = random() % 30;
    const auto hour = random() % 24;
    const bool bus = random() % 3 == 0;
    const auto delay = distance + (hour == 8 || hour == 17 ? 15 : 0) + (bus ? 10 : 0);
    file << distance << ',' << hour << ',' << (bus ? "bus" : "tram") << ','
         << (delay + random() % 10 > 30 ? "yes" : "no") << '\n';
  }
}

void run(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  write_trips(folder / "train.csv", 20'000, 1);
  write_trips(folder / "test.csv", 5'000, 2);
  const headrace::Dataset train((folder / "train.csv").string());
  const headrace::Dataset test((folder / "test.csv").string());

  headrace::GradientBoostedTreesOptions options;
  options.label = "late";
  options.num_trees = 200;
  headrace::TrainResources resources;
  resources.memory = "256MiB";
  headrace::GradientBoostedTrees(options).train(train, resources).save(folder / "model");

  const auto model = headrace::Model::load(folder / "model");
  std::cout << "auc " << model.evaluate(test).at("auc") << '\n';
  const headrace::Predictions predictions = model.predict(test);
  std::cout << "first trip late: " << model.classes()[predictions.likeliest[0]] << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(argc > 1 ? argv[1] : "trips");
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return 1;
  }
}
