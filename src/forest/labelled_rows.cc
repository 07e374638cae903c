#include "forest/labelled_rows.h"

namespace headrace {

ScoredRows ScoredTile::rows(size_t first, size_t count) {
  view_.resize(scores_.size());
  for (size_t k = 0; k < scores_.size(); ++k) view_[k] = scores_[k].get() + first;
  return {count, view_, targets_.get() + first, weights_ ? weights_.get() + first : nullptr};
}

std::vector<BlockStore*> LabelledRows::stores() const {
  std::vector<BlockStore*> all;
  if (bins.sparse) all = {bins.sparse->starts.get(), bins.sparse->entries.get()};
  all.insert(all.end(), {bins.store.get(), held_out.get(), targets.get(), weights.get(),
                         groups.get(), codes.get(), base_scores.get()});
  std::erase(all, nullptr);
  return all;
}

ScoredTile LabelledRows::read(const Tile& tile, const BlockStore& scores, size_t outputs) const {
  ScoredTile open;
  for (size_t k = 0; k < outputs; ++k) {
    open.scores_.push_back(scores.read<float>(k * rows() + tile.first, tile.rows));
  }
  open.targets_ = targets->read<float>(tile.first, tile.rows);
  if (weights) open.weights_ = weights->read<float>(tile.first, tile.rows);
  if (held_out) open.held_out_ = held_out->read<uint8_t>(tile.first, tile.rows);
  return open;
}

}  // namespace headrace
