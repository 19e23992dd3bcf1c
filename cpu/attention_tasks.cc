#include "cpu/attention_tasks.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cpu/queue.h"

namespace sluice::cpu {
namespace {

// Up to this many queries go to the kernel for few, even if their rows would fill a panel. They are
// usually separate sequences, which see different keys.
constexpr size_t kFewQueries = 8;
// With this many keys, so do more queries whose mask shows each of them only a few here and there.
constexpr size_t kLeastScatteredKeys = 2048;
// Many queries are taken in passes of this many, which bounds the VisibilityMap.
constexpr size_t kPassQueries = 2048;

// The keys are cut into chunks until there could be this many tasks, for 64 cores to share evenly.
constexpr size_t kWantedTasks = 256;
// A shorter chunk would not repay writing and merging its partial results.
constexpr size_t kMinFewChunk = 128;
constexpr size_t kMinManyChunk = 4 * kTileKeys;

// Enough tasks that the threads finish a phase at about the same time.
constexpr size_t kTasksPerThread = 4;
// A task of the kernel for few reads up to this much of each token of a [token][head] cache. Its
// strip, and the next that it prefetches, then stay in L2.
constexpr size_t kTokenBytesPerTask = 8192;
// The queries and sums of a task's panels should stay in L2.
constexpr size_t kPanelBytesPerTask = size_t{256} << 10;

// From the first key that any query's range allows, to the last.
KeyRange SpanOfRanges(const Attention& a) {
  if (a.begin == nullptr && a.end == nullptr) return {0, a.key_count};
  KeyRange span{a.key_count, 0};
  for (size_t query = 0; query < a.q.tokens; ++query) {
    const KeyRange range = a.RangeOf(query);
    if (!range.Empty()) span = {std::min(span.begin, range.begin), std::max(span.end, range.end)};
  }
  return span.Empty() ? KeyRange{0, 0} : span;
}

// -inf, in every element of 64 bits.
uint64_t HiddenBits(sluice_dtype dtype) {
  return dtype == SLUICE_F32   ? 0xFF800000FF800000
         : dtype == SLUICE_F16 ? 0xFC00FC00FC00FC00
                               : 0xFF80FF80FF80FF80;
}

// Whether the mask hides the kMaskStep keys from `first` on from every query.
constexpr size_t kMaskStep = 64;
bool HidesStep(const Matrix& mask, size_t first) {
  const uint64_t hidden = HiddenBits(mask.dtype);
  const Matrix step = mask.Cols(first, kMaskStep);
  uint64_t differences = 0;
  for (size_t query = 0; query < step.rows && differences == 0; ++query) {
    for (size_t at = 0; at < step.RowBytes(); at += sizeof(hidden)) {
      uint64_t elements;
      std::memcpy(&elements, step.Row(query) + at, sizeof(elements));
      differences |= elements ^ hidden;
    }
  }
  return differences == 0;
}

// The keys to cut into chunks. A few queries have no other work to share out, so the ends that a
// mask hides are left out too: else a sliding window could fall to one chunk, and one thread. The
// kernel for many queries needs every query's range inside the span.
KeyRange SpanOfKeys(const Attention& a, bool few) {
  KeyRange span = SpanOfRanges(a);
  if (!few || a.mask.Empty() || a.q.tokens > kMaxFewQueries) return span;
  while (span.end - span.begin > kMaskStep && HidesStep(a.mask, span.begin))
    span.begin += kMaskStep;
  while (span.end - span.begin > kMaskStep && HidesStep(a.mask, span.end - kMaskStep)) {
    span.end -= kMaskStep;
  }
  return span;
}

// One row's top, sum and values.
size_t PartialFloats(size_t value_size) { return 1 + Partials::Stride(value_size); }

size_t MaxPanelsPerTask(size_t key_size, size_t value_size) {
  const size_t fitting = kPanelBytesPerTask / (kMaxPanelWidth * sizeof(float)) /
                         std::max<size_t>(1, key_size + value_size);
  return std::clamp<size_t>(fitting, 2, kMaxTaskPanels);
}

template <class Scratch>
size_t BytesOfScratch(size_t count, size_t key_size, size_t value_size) {
  Carver measure;
  [[maybe_unused]] const Scratch scratch(measure, count, key_size, value_size);
  return measure.bytes();
}

bool HasFewQueries(const Target& target, const Attention& a) {
  return a.q.tokens <= kFewQueries || a.q.tokens * a.Group() < target.panel_width();
}

// Whether the shapes let the kernel for few queries take more, should their mask be scattered.
bool MayBeScattered(const Attention& a) {
  const size_t most_rows = kMaxPartialBytes / sizeof(float) / PartialFloats(a.v.size);
  return !a.mask.Empty() && a.key_count >= kLeastScatteredKeys &&
         a.q.tokens * a.q.heads <= most_rows;
}

template <class Bits>
size_t VisibleInTile(const std::byte* mask, Bits hidden) {
  Bits elements[kTileKeys];
  std::memcpy(elements, mask, sizeof(elements));
  uint32_t visible = 0;
  for (const Bits element : elements) visible += element != hidden;
  return visible;
}

// The kernel for many queries takes whole tiles, and is about three times as fast for each key.
// This asks whether three of the queries see under a quarter of the tiles of which they see
// anything.
bool IsScattered(const Attention& a) {
  const uint64_t hidden = HiddenBits(a.mask.dtype);
  size_t visible = 0, in_tiles = 0;
  for (const size_t query : {size_t{0}, a.q.tokens / 2, a.q.tokens - 1}) {
    const KeyRange range = a.RangeOf(query);
    for (size_t key = range.begin; key + kTileKeys <= range.end; key += kTileKeys) {
      const std::byte* tile = a.mask.Row(query) + BytesOf(a.mask.dtype, key);
      const size_t seen = a.mask.dtype == SLUICE_F32 ? VisibleInTile<uint32_t>(tile, hidden)
                                                     : VisibleInTile<uint16_t>(tile, hidden);
      visible += seen;
      if (seen != 0) in_tiles += kTileKeys;
    }
  }
  // A few tiles are cheap in either kernel.
  return 4 * visible < in_tiles && in_tiles >= 3 * kLeastScatteredKeys / 2;
}

// In one task of the kernel for few.
size_t TaskQueries(const Attention& a, size_t panel_width) {
  return a.q.tokens * a.Group() < panel_width ? a.q.tokens : std::min(a.q.tokens, kFewQueries);
}

size_t WantedTasks(size_t threads) { return threads == 1 ? 1 : threads * kTasksPerThread; }

size_t RowsOf(const Attention& a) { return a.q.tokens * a.q.heads; }

size_t PanelsOf(const Attention& a, size_t panel_width) {
  return DivCeil(a.q.tokens * a.Group(), panel_width) * a.k.heads;
}

// How many chunks the keys are cut into, unless those would be too short.
size_t WantedChunks(const Attention& a, bool few, size_t panel_width) {
  const size_t tasks = few ? std::min(a.k.heads, size_t{8}) : PanelsOf(a, panel_width);
  const size_t fitting =
      kMaxPartialBytes / sizeof(float) / PartialFloats(a.v.size) / std::max<size_t>(RowsOf(a), 1);
  return std::max<size_t>(1, std::min(kWantedTasks / tasks, fitting));
}

// Chunks of whole `unit`s, and at least `least` keys.
KeyParts CutKeys(KeyRange span, size_t wanted, size_t unit, size_t least) {
  return {span, RoundUp(std::max(least, DivCeil(span.end - span.begin, wanted)), unit)};
}

size_t TaskPanels(const Attention& a, size_t panels, size_t threads) {
  return std::clamp<size_t>(panels / WantedTasks(threads), 1, MaxPanelsPerTask(a.k.size, a.v.size));
}

void CarveShared(Carver& memory, AttentionPlan& plan, size_t chunks, size_t map_bytes) {
  const size_t rows = RowsOf(plan.attention), stride = Partials::Stride(plan.attention.v.size);
  if (chunks != 0) {
    plan.partials = {memory.Take<float>(chunks, rows), memory.Take<float>(chunks * rows, stride),
                     rows, stride};
  }
  plan.map.flags = memory.Take<Visibility>(map_bytes);
}

Needs NeedsOfKernel(const Target& target, size_t threads, const Attention& a, bool few) {
  const size_t width = target.panel_width();
  size_t chunks = std::clamp<size_t>(DivCeil(a.key_count, few ? kMinFewChunk : kMinManyChunk), 1,
                                     WantedChunks(a, few, width));
  if (few && a.key_count <= kShortKeys) chunks = kShortKeys / kMinFewChunk;
  const size_t cells =
      std::clamp<size_t>(DivCeil(a.key_count, kTileKeys), 1, VisibilityMap::kMaxCells);
  return NeedsOf(true, [&](Scratch& scratch) {
    AttentionPlan plan{a, {}, false, {}, {}};
    if (few) {
      CarveShared(scratch.shared, plan, chunks, 0);
      FewScratch(scratch.own, TaskQueries(a, width), a.k.size, a.v.size);
    } else {
      CarveShared(scratch.shared, plan, chunks > 1 ? chunks : 0,
                  std::min(a.q.tokens, kPassQueries) * RoundUp(cells, kCacheLine));
      ManyScratch(scratch.own, TaskPanels(a, PanelsOf(a, width) * chunks, threads), a.k.size,
                  a.v.size);
    }
  });
}

}  // namespace

Needs AttentionTasks::NeedsFor(const Target& target, size_t threads, const Attention& a) {
  Needs needs = NeedsOfKernel(target, threads, a, HasFewQueries(target, a));
  if (MayBeScattered(a)) needs.Add(NeedsOfKernel(target, threads, a, true));
  return needs;
}

Needs AttentionTasks::MostNeeds(size_t heads, size_t size) {
  // Few queries have partial results even if those of a short sequence are over the limit.
  const size_t rows = SaturatingMulAdd(kShortKeys / kMinFewChunk * kMaxFewQueries, heads);
  const size_t least = SaturatingMulAdd(SaturatingMulAdd(rows, sizeof(float)), PartialFloats(size));
  return NeedsOf(true, [&](Scratch& scratch) {
    scratch.shared.Take<std::byte>(std::max(kMaxPartialBytes, least));
    scratch.shared.Take<std::byte>(kCacheLine);  // for aligning the tops apart from the rest
    scratch.shared.Take<Visibility>(kPassQueries, VisibilityMap::kMaxCells);
    scratch.own.Take<std::byte>(std::max(BytesOfScratch<FewScratch>(kMaxFewQueries, size, size),
                                         BytesOfScratch<ManyScratch>(kMaxTaskPanels, size, size)));
  });
}

size_t AttentionTasks::PassesOf(const Attention& a) { return DivCeil(a.q.tokens, kPassQueries); }

AttentionTasks::AttentionTasks(const Target& target, size_t threads, const Attention& a,
                               std::byte* shared)
    : a_(a),
      kernels_(*target.attention),
      panel_width_(target.panel_width()),
      few_(HasFewQueries(target, a) || (MayBeScattered(a) && IsScattered(a))),
      plan_{a_, {}, few_ && a.key_count <= kShortKeys, {}, {}} {
  a_.some_keys_negative = a.keys != nullptr && std::any_of(a.keys, a.keys + a.key_count,
                                                           [](int32_t k) { return k < 0; });
  few_ ? CutFew(threads) : CutMany(threads);
  const bool merges = few_ || chunks_ > 1;
  Carver memory(shared);
  CarveShared(memory, plan_, merges ? chunks_ : 0,
              few_ ? 0 : std::min(a.q.tokens, kPassQueries) * plan_.map.stride);
  merged_per_task_ = DivCeil(kTaskValues, chunks_ * a.v.size);
  merges_ = merges ? DivCeil(RowsOf(a), merged_per_task_) : 0;
}

void AttentionTasks::CutFew(size_t threads) {
  const KeyRange span = SpanOfKeys(a_, true);
  plan_.chunks = plan_.counts_visible_keys ? KeyParts{span, kMinFewChunk}
                                           : CutKeys(span, WantedChunks(a_, true, panel_width_),
                                                     kStripKeys, kMinFewChunk);
  chunks_ = plan_.chunks.Count();

  // A task takes whole groups of heads, or a part of one.
  const size_t group = a_.Group();
  const bool token_major = a_.k.head_bytes < a_.k.token_bytes;
  const size_t key_heads =
      token_major ? kTokenBytesPerTask / (a_.k.VectorBytes() + a_.v.VectorBytes()) : 1;
  size_t heads = std::min(group * std::clamp<size_t>(key_heads, 1, a_.k.heads),
                          kMaxFewRows / TaskQueries(a_, panel_width_));
  const auto tasks = [&] { return QueryParts() * DivCeil(a_.q.heads, heads) * chunks_; };
  // Splitting a group reads its keys more than once, so that is done only for idle threads.
  while (heads > group && tasks() < WantedTasks(threads)) heads /= 2;
  while (heads > kSharingHeads && tasks() < threads) heads /= 2;
  while (heads > 1 && 2 * tasks() <= threads) heads /= 2;
  task_heads_ = heads -= heads % (heads >= group ? group : std::min(heads, kSharingHeads));
  // A task prefetches within its own chunks, so longer is better. But a mask may hide most.
  const bool even = a_.mask.Empty() || plan_.counts_visible_keys;
  task_chunks_ = even ? std::clamp<size_t>(tasks() / WantedTasks(threads), 1, chunks_) : 1;
}

void AttentionTasks::CutMany(size_t threads) {
  const KeyRange span = SpanOfKeys(a_, false);
  const size_t tiles = DivCeil(span.end - span.begin, kTileKeys);
  const KeyParts cells{span,
                       kTileKeys * std::max<size_t>(1, DivCeil(tiles, VisibilityMap::kMaxCells))};
  plan_.map = {cells, 0, RoundUp(cells.Count(), kCacheLine), nullptr};
  plan_.chunks = CutKeys(span, WantedChunks(a_, false, panel_width_), cells.size, kMinManyChunk);
  chunks_ = plan_.chunks.Count();
  task_panels_ = TaskPanels(a_, PanelsOf(a_, panel_width_) * chunks_, threads);
  classified_per_task_ = DivCeil(kTaskValues, 1 + (a_.mask.Empty() ? tiles : a_.key_count));
}

size_t AttentionTasks::QueryParts() const {
  return DivCeil(a_.q.tokens, TaskQueries(a_, panel_width_));
}

size_t AttentionTasks::QueriesIn(size_t pass) const {
  return std::min(kPassQueries, a_.q.tokens - std::min(a_.q.tokens, pass * kPassQueries));
}

AttentionPlan AttentionTasks::PlanOf(size_t pass) const {
  AttentionPlan plan = plan_;
  plan.map.first_query = pass * kPassQueries;
  return plan;
}

size_t AttentionTasks::Classifications(size_t pass) const {
  return few_ ? 0 : DivCeil(QueriesIn(pass), classified_per_task_);
}

size_t AttentionTasks::Classify(size_t pass, size_t task) const {
  const AttentionPlan plan = PlanOf(pass);
  const size_t first = task * classified_per_task_;
  const size_t count = std::min(classified_per_task_, QueriesIn(pass) - first);
  for (size_t i = 0; i < count; ++i) kernels_.classify(plan, plan.map.first_query + first + i);
  return count * a_.mask.cols;
}

size_t AttentionTasks::Products(size_t pass) const {
  if (few_)
    return pass == 0
               ? QueryParts() * DivCeil(a_.q.heads, task_heads_) * DivCeil(chunks_, task_chunks_)
               : 0;
  return DivCeil(QueriesIn(pass) * a_.Group(), task_panels_ * panel_width_) * a_.k.heads * chunks_;
}

size_t AttentionTasks::Attend(size_t pass, size_t task, std::byte* own) const {
  Carver memory(own);
  const size_t per_key = a_.k.size + a_.v.size;
  if (few_) {
    const size_t across = DivCeil(a_.q.heads, task_heads_);
    const size_t queries = TaskQueries(a_, panel_width_);
    FewTask few;
    few.first_query = task % QueryParts() * queries;
    few.queries = std::min(queries, a_.q.tokens - few.first_query);
    task /= QueryParts();
    few.first_head = task % across * task_heads_;
    few.heads = std::min(task_heads_, a_.q.heads - few.first_head);
    few.first_chunk = task / across * task_chunks_;
    few.chunks = std::min(task_chunks_, chunks_ - few.first_chunk);
    kernels_.few(plan_, few, FewScratch(memory, queries, a_.k.size, a_.v.size));
    const size_t keys =
        plan_.chunks[few.first_chunk + few.chunks - 1].end - plan_.chunks[few.first_chunk].begin;
    return few.queries * few.heads * keys * per_key;
  }
  // A worker's range has early queries and late ones, which under a causal mask have more to do.
  // Those go first, so that what is left to steal is small.
  const size_t rows = QueriesIn(pass) * a_.Group(), task_rows = task_panels_ * panel_width_;
  const size_t down = DivCeil(rows, task_rows), row = (down - 1 - task % down) * task_rows;
  ManyTask many;
  many.key_head = task / down % a_.k.heads;
  many.first_row = pass * kPassQueries * a_.Group() + row;
  many.rows = std::min(task_rows, rows - row);
  many.chunk = task / down / a_.k.heads;
  kernels_.many(PlanOf(pass), many, ManyScratch(memory, task_panels_, a_.k.size, a_.v.size));
  return many.rows * (plan_.chunks[many.chunk].end - plan_.chunks[many.chunk].begin) * per_key;
}

size_t AttentionTasks::Merge(size_t task) const {
  const size_t first = task * merged_per_task_,
               end = std::min(RowsOf(a_), first + merged_per_task_);
  for (size_t row = first; row < end; ++row) {
    kernels_.merge(a_, plan_.partials, chunks_, row, row / a_.q.heads, row % a_.q.heads);
  }
  return (end - first) * chunks_ * a_.v.size;
}

}  // namespace sluice::cpu
