// The contract of the attention kernels. docs/architecture.md has the design.
//
// A "row" is one head of one query. The keys are cut into chunks, and a kernel leaves a partial
// result for each row and chunk, which `merge` then combines:
//
//   top      a logit that no other is much above
//   sum      of weight = exp(logit - top), over the chunk's visible keys
//   values   the sum of weight * v over those keys
//
// A row's bits depend on where the chunks are cut, and on nothing else that a task says. So tasks
// may be shaped to suit the number of threads.
#ifndef SLUICE_CPU_CONTRACTS_ATTENTION_H_
#define SLUICE_CPU_CONTRACTS_ATTENTION_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backend/attention.h"
#include "backend/buffer.h"
#include "cpu/contracts/carver.h"
#include "cpu/contracts/common.h"
#include "cpu/contracts/matmul.h"

namespace sluice::cpu {

// The kernel for few queries takes this many keys at a time, a "strip". It lists the visible ones
// among kListKeys at a time. A task has at most kMaxFewRows rows.
inline constexpr size_t kStripKeys = 32;
inline constexpr size_t kListKeys = 256;
// Up to this many keys, it lists them all at once, and its chunks count only the visible ones. A
// query's bits then depend neither on where its keys lie in the cache, nor on the other queries.
inline constexpr size_t kShortKeys = 512;
inline constexpr size_t kMaxFewRows = 128;
inline constexpr size_t kMaxFewQueries = 2 * kMaxLanes;
// Heads of one group that share each load of a key or value.
inline constexpr size_t kSharingHeads = 4;

// The kernel for many queries takes this many keys at a time, a "tile". Every register tile's
// height and width divide it. A task has at most kMaxTaskPanels panels, each of `panel_width` rows.
inline constexpr size_t kTileKeys = 96;
inline constexpr size_t kMaxTaskPanels = 8;
inline constexpr size_t kMaxPanelWidth = 2 * kMaxLanes;

// A tile's keys are widened a K block at a time, this many floats apart. A constant stride needs no
// address registers, and the extra cache line spreads the keys over the cache's sets.
inline constexpr size_t kKeyStride = kBlockK + kMaxLanes;

// The floats in a widened vector, which is padded with zeros.
constexpr size_t PaddedSize(size_t size) { return RoundUp(size, kMaxLanes); }

// Cuts `keys` into equal parts, but for the last. There is at least one, which may be empty.
struct KeyParts {
  size_t Count() const { return std::max<size_t>(1, DivCeil(keys.end - keys.begin, size)); }
  KeyRange operator[](size_t i) const {
    return {keys.begin + i * size, std::min(keys.end, keys.begin + (i + 1) * size)};
  }

  KeyRange keys;
  size_t size;
};

// Partial results, as [chunk][row].
struct Partials {
  static constexpr size_t Stride(size_t value_size) { return kMaxLanes + PaddedSize(value_size); }

  // -inf if the row sees no key of the chunk. Its sum and values are then not written.
  float& Top(size_t chunk, size_t row) const { return tops[chunk * rows + row]; }
  // One vector, whose lanes add up to the sum.
  float* Sum(size_t chunk, size_t row) const { return data + (chunk * rows + row) * stride; }
  float* Values(size_t chunk, size_t row) const { return Sum(chunk, row) + kMaxLanes; }

  float* tops;
  float* data;
  size_t rows;
  size_t stride;
};

// What a query sees of some keys. The flags of several queries, or stretches of keys, are ORed.
using Visibility = uint8_t;
inline constexpr Visibility kSomeVisible = 1;
inline constexpr Visibility kSomeBiased = 2;  // hidden, or with a mask value other than 0

// The Visibility of each cell, for each query of a pass. A cell is a whole number of tiles. The
// mask is read once to make this, and again only for tiles that have both flags.
struct VisibilityMap {
  static constexpr size_t kMaxCells = 1024;

  Visibility* Of(size_t query) const { return flags + (query - first_query) * stride; }

  KeyParts cells;
  size_t first_query;
  size_t stride;
  Visibility* flags;
};

// Values in a block of any cache format.
inline constexpr size_t kCacheBlockValues = 32;

// The scale and the min of one block of each of that many keys or values.
template <size_t kCount>
struct BlockScales {
  uint32_t first_words[kCount];  // as they are stored
  float scales[kCount];
  float mins[kCount];
};

using StripScales = BlockScales<kStripKeys>;

// One block of each key of a tile, as pairs of int16.
struct UnpackedKeys : BlockScales<kTileKeys> {
  int32_t pairs[kCacheBlockValues / 2][kTileKeys];
};

// One query's visible keys, among kListKeys or kShortKeys. It is padded to whole strips with hidden
// copies of the last.
struct alignas(kCacheLine) KeyList {
  size_t key_offsets[kShortKeys];  // in bytes, from token 0
  size_t value_offsets[kShortKeys];
  float bias[kShortKeys];
  size_t count;
};

// One thread's buffers for the kernel for few queries.
struct FewScratch {
  FewScratch(Carver& memory, size_t queries, size_t key_size, size_t value_size)
      : lists(memory.Take<KeyList>(queries)),
        q(memory.Take<float>(kMaxFewRows, PaddedSize(key_size))),
        widened(memory.Take<float>(kStripKeys, PaddedSize(std::max(key_size, value_size)))),
        scales(memory.Take<StripScales>(std::max(key_size, value_size) / kCacheBlockValues)),
        scores(memory.Take<float>(kMaxFewRows, kStripKeys)) {}

  KeyList* lists;  // [query]
  float* q;        // [query][head][size], times the scale
  float* widened;  // [key][size]: a strip that cannot be read in place
  StripScales* scales;
  float* scores;  // [head][key], and then their weights
};

// One thread's buffers for the kernel for many queries. "Lane" is a row of a panel.
struct ManyScratch {
  ManyScratch(Carver& memory, size_t panels, size_t key_size, size_t value_size)
      : q(memory.Take<float>(panels * kMaxPanelWidth, PaddedSize(key_size))),
        sums(memory.Take<float>(panels * kMaxPanelWidth, PaddedSize(value_size))),
        keys(memory.Take<float>(DivCeil(key_size, kBlockK), kTileKeys * kKeyStride)),
        values(memory.Take<float>(kTileKeys, Partials::Stride(value_size))),
        scores(memory.Take<float>(kTileKeys, kMaxPanelWidth)),
        bias(memory.Take<float>(kTileKeys, kMaxPanelWidth)),
        rows(memory.Take<float>(
            kMaxPanelWidth, std::max(kTileKeys, Partials::Stride(std::max(key_size, value_size))))),
        visibility(memory.Take<Visibility>(panels, VisibilityMap::kMaxCells)) {}

  float* q;                // [panel][size][lane], times the scale
  float* sums;             // [panel][size][lane]: the partial results' values
  float* keys;             // [K block][key][kKeyStride]; or UnpackedKeys, in less room
  float* values;           // [key][size]
  float* scores;           // [key][lane], and then their weights
  float* bias;             // [key][lane]
  float* rows;             // [lane][anything]: on the way into a panel, or out of it
  Visibility* visibility;  // [panel][cell]
};

// Some queries, some query heads, and some consecutive chunks. The partial result of query i and
// head h is row i * heads + h.
struct FewTask {
  size_t first_query;
  size_t queries;
  size_t first_head;
  size_t heads;
  size_t first_chunk;
  size_t chunks;
};

// Some rows of one key head, and one chunk. With g heads in a group, row r is query r / g, and head
// r % g of the group. `first_row` is a multiple of the panel width.
struct ManyTask {
  size_t key_head;
  size_t first_row;
  size_t rows;
  size_t chunk;
};

// What the tasks of a call share.
struct AttentionPlan {
  const Attention& attention;
  KeyParts chunks;           // for many queries, whole cells
  bool counts_visible_keys;  // see kShortKeys
  Partials partials;         // without memory if many queries have one chunk: they then write `out`
  VisibilityMap map;         // only for many queries
};

struct AttentionKernels {
  void (*few)(const AttentionPlan& plan, const FewTask& task, const FewScratch& scratch);
  // Fills in one query of plan.map.
  void (*classify)(const AttentionPlan& plan, size_t query);
  void (*many)(const AttentionPlan& plan, const ManyTask& task, const ManyScratch& scratch);
  // Combines the chunks of that row of `partials`, adds the sink, and writes out[query][head].
  // It overwrites the partial results.
  void (*merge)(const Attention& attention, const Partials& partials, size_t chunks, size_t row,
                size_t query, size_t head);
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONTRACTS_ATTENTION_H_
