#include "model/stored_info.h"

#include <nlohmann/json.hpp>

namespace headrace {

void write_info(ByteWriter& out, const ModelInfo& info) {
  out.put(info.learner);
  out.put(to_text(*info.options));
  out.put(info.rows);
  write_label(out, info.label);
  out.put<uint64_t>(info.history.size());
  for (const auto& [metric, values] : info.history) {
    out.put(metric);
    out.put(values);
  }
}

ModelInfo read_info(ByteReader& in) {
  ModelInfo info{.learner = in.get<std::string>(),
                 .options = std::make_shared<Json>(Json::parse(in.get<std::string>(), {}, false)),
                 .rows = in.get<uint64_t>(),
                 .label = read_label(in)};
  in.expect(info.options->is_object(), "a model's options are malformed");
  for (size_t left = in.get_count(16); left > 0; --left) {
    const auto metric = in.get<std::string>();
    info.history[metric] = in.get_vector<double>();
    in.expect(!info.history[metric].empty(), "a metric has no values");
  }
  return info;
}

}  // namespace headrace
