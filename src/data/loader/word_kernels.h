// Moving 64-bit words into blocks and out of them. Most are ids or counts, whose upper bytes are 0.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace headrace {

/// The bytes that the largest of `words` takes, from 1 to 8.
size_t narrow_width(std::span<const uint64_t> words);
/// Writes the lower `width` bytes of each word, and up to 7 more after the last.
void narrow(std::span<const uint64_t> words, size_t width, std::byte* out);

/// Like memcpy, but does not first read `to` into the CPU's cache, where it would not stay anyway.
void copy_past_cache(std::byte* to, const std::byte* from, size_t bytes);
/// Must follow such copies before another thread looks at them.
void finish_copies();

}  // namespace headrace
