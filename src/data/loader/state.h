// A loader's position as text, with all that gives the position its meaning.
#pragma once

#include <string>

#include "data/source.h"
#include "headrace/loader.h"

namespace headrace {

struct LoaderIdentity {
  const LoaderOptions& options;
  uint64_t rows = 0;
  uint64_t digest = 0;
};

std::string encode_state(const LoaderIdentity& identity, LoaderPosition position);
/// Throws unless `state` belongs to a loader of that identity.
LoaderPosition decode_state(const LoaderIdentity& identity, const std::string& state);

}  // namespace headrace
