#include "forest/judging.h"

#include "forest/groups.h"

namespace headrace {

void show_scores(Tiler& tiler, const LabelledRows& table, const BlockStore& scores, size_t outputs,
                 Evaluator& evaluator) {
  tiler.run(table.rows(), LabelledRows::scored_row_bytes(outputs), [&](const Tile& tile) {
    if (table.groups) {
      TileGroups groups(table, scores, tile);
      groups.for_each([&](const ScoredRows& group, size_t, bool is_held_out) {
        if (is_held_out || !table.held_out) evaluator.add_group(tile.worker, group);
      });
      return;
    }
    ScoredTile open = table.read(tile, scores, outputs);
    evaluator.add(tile.worker, open.rows(0, tile.rows), open.held_out());
  });
}

}  // namespace headrace
