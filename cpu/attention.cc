// A call is one parallel region, with these phases:
//
//   few queries    partial results for chunks of keys -> merge
//   many queries   classify the mask -> panels of rows -> merge, if the keys were cut into chunks
//
// Where the keys are cut decides the order of the sums, so that depends only on the arguments. How
// rows and chunks are bundled into tasks changes no bit, and depends on the number of threads.

#include "cpu/attention.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cpu/flush_subnormals.h"

namespace sluice::cpu {
namespace {

// Up to this many queries go to the kernel for few, even if their rows would fill a panel. They are
// usually separate sequences, which see different keys.
constexpr size_t kFewQueries = 8;
// Many queries are taken in passes of this many, which bounds the VisibilityMap.
constexpr size_t kPassQueries = 2048;

// The keys are cut into chunks until there could be this many tasks, for 64 cores to share evenly.
constexpr size_t kWantedTasks = 256;
// A shorter chunk would not repay writing and merging its partial results.
constexpr size_t kMinFewChunk = 128;
constexpr size_t kMinManyChunk = 4 * kTileKeys;
constexpr size_t kMaxPartialBytes = size_t{16} << 20;

// Enough tasks that the threads finish a phase at about the same time.
constexpr size_t kTasksPerThread = 4;
// A task of the kernel for few reads up to this much of each token of a [token][head] cache. Its
// strip, and the next that it prefetches, then stay in L2.
constexpr size_t kTokenBytesPerTask = 8192;
// The queries and sums of a task's panels should stay in L2.
constexpr size_t kPanelBytesPerTask = size_t{256} << 10;
// A smaller call does not repay waking the other threads.
constexpr size_t kParallelMultiplyAdds = size_t{1} << 17;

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

// Whether the mask hides the kMaskStep keys from `first` on from every query.
constexpr size_t kMaskStep = 64;
bool HidesStep(const Matrix& mask, size_t first) {
  // -inf, in every element of 64 bits.
  const uint64_t hidden = mask.dtype == SLUICE_F32   ? 0xFF800000FF800000
                          : mask.dtype == SLUICE_F16 ? 0xFC00FC00FC00FC00
                                                     : 0xFF80FF80FF80FF80;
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

class Call {
 public:
  Call(const Target& target, const Team& team, const Attention& a)
      : a_(a),
        kernels_(*target.attention),
        panel_width_(target.panel_width()),
        few_(a.q.tokens <= kFewQueries || a.q.tokens * a.Group() < panel_width_),
        span_(SpanOfKeys(a, few_)),
        rows_(a.q.tokens * a.q.heads),
        team_(team.If(SaturatingMulAdd(SaturatingMulAdd(rows_, a.k.size + a.v.size),
                                       span_.end - span_.begin + 1) >= kParallelMultiplyAdds)),
        wanted_tasks_(team_.size() == 1 ? 1 : team_.size() * kTasksPerThread),
        plan_{a, {}, {}, {}} {}

  void Run(Buffer& scratch) {
    if (few_) {
      RunFew(scratch);
    } else {
      RunMany(scratch);
    }
  }

 private:
  // Chunks of whole `unit`s and at least `least` keys, for work that has `tasks` without them.
  KeyParts CutKeys(size_t tasks, size_t unit, size_t least) const {
    const size_t fitting = kMaxPartialBytes / sizeof(float) / PartialFloats(a_.v.size) / rows_;
    const size_t chunks = std::max<size_t>(1, std::min(kWantedTasks / tasks, fitting));
    return {span_, RoundUp(std::max(least, DivCeil(span_.end - span_.begin, chunks)), unit)};
  }

  // Lays out the partial results if there are any, `map_bytes` of the map, and the workers'
  // scratch.
  void Allocate(Buffer& scratch, bool partials, size_t map_bytes, size_t worker_bytes) {
    const auto carve = [&](Carver memory) {
      if (partials) {
        const size_t stride = Partials::Stride(a_.v.size);
        const size_t count = plan_.chunks.Count() * rows_;
        plan_.partials = {memory.Take<float>(count), memory.Take<float>(count, stride), rows_,
                          stride};
      }
      plan_.map.flags = memory.Take<Visibility>(map_bytes);
      worker_scratch_ = memory.Take<std::byte>(team_.size(), worker_bytes);
      return memory.bytes();
    };
    scratch.Reserve(carve(Carver()), "scratch");
    carve(Carver(scratch.data()));
  }

  // How many query heads a task of the kernel for few takes: whole groups, or a part of one.
  size_t HeadsPerFewTask() const {
    const size_t group = a_.Group();
    const bool token_major = a_.k.head_bytes < a_.k.token_bytes;
    const size_t key_heads =
        token_major ? kTokenBytesPerTask / (a_.k.VectorBytes() + a_.v.VectorBytes()) : 1;
    size_t heads =
        std::min(group * std::clamp<size_t>(key_heads, 1, a_.k.heads), kMaxFewRows / a_.q.tokens);
    const size_t chunks = plan_.chunks.Count();
    // Splitting a group reads its keys more than once, so that is done only for idle threads.
    while (heads > group && DivCeil(a_.q.heads, heads) * chunks < wanted_tasks_) heads /= 2;
    while (heads > kSharingHeads && DivCeil(a_.q.heads, heads) * chunks < team_.size()) heads /= 2;
    return heads - heads % (heads >= group ? group : std::min(heads, kSharingHeads));
  }

  void RunFew(Buffer& scratch) {
    plan_.chunks = CutKeys(std::min(a_.k.heads, size_t{8}), kStripKeys, kMinFewChunk);
    const size_t worker_bytes = BytesOfScratch<FewScratch>(a_.q.tokens, a_.k.size, a_.v.size);
    Allocate(scratch, true, 0, worker_bytes);
    const size_t heads = HeadsPerFewTask();
    const size_t across = DivCeil(a_.q.heads, heads);
    const size_t chunks = plan_.chunks.Count();
    // A task prefetches within its own chunks, so longer is better. But a mask may hide most.
    const size_t bundle =
        a_.mask.Empty() ? std::max<size_t>(1, across * chunks / wanted_tasks_) : 1;

    team_.Run([&](Worker& worker) {
      [[maybe_unused]] const FlushSubnormals flush;
      Carver memory(worker_scratch_ + worker.index() * worker_bytes);
      const FewScratch own(memory, a_.q.tokens, a_.k.size, a_.v.size);
      worker.Phase(across * DivCeil(chunks, bundle), [&](size_t task) {
        const size_t head = task % across * heads;
        const size_t chunk = task / across * bundle;
        kernels_.few(
            plan_,
            {head, std::min(heads, a_.q.heads - head), chunk, std::min(bundle, chunks - chunk)},
            own);
      });
      Merge(worker);
    });
  }

  void RunMany(Buffer& scratch) {
    const size_t tiles = DivCeil(span_.end - span_.begin, kTileKeys);
    const KeyParts cells{span_,
                         kTileKeys * std::max<size_t>(1, DivCeil(tiles, VisibilityMap::kMaxCells))};
    plan_.map = {cells, 0, RoundUp(cells.Count(), kCacheLine), nullptr};
    const size_t panels = DivCeil(a_.q.tokens * a_.Group(), panel_width_) * a_.k.heads;
    plan_.chunks = CutKeys(panels, cells.size, kMinManyChunk);
    const size_t chunks = plan_.chunks.Count();
    const size_t task_panels = std::clamp<size_t>(panels * chunks / wanted_tasks_, 1,
                                                  MaxPanelsPerTask(a_.k.size, a_.v.size));
    const size_t task_rows = task_panels * panel_width_;
    const size_t worker_bytes = BytesOfScratch<ManyScratch>(task_panels, a_.k.size, a_.v.size);
    Allocate(scratch, chunks > 1, std::min(a_.q.tokens, kPassQueries) * plan_.map.stride,
             worker_bytes);

    team_.Run([&](Worker& worker) {
      [[maybe_unused]] const FlushSubnormals flush;
      Carver memory(worker_scratch_ + worker.index() * worker_bytes);
      const ManyScratch own(memory, task_panels, a_.k.size, a_.v.size);
      AttentionPlan pass = plan_;
      for (size_t first = 0; first < a_.q.tokens; first += kPassQueries) {
        pass.map.first_query = first;
        const size_t queries = std::min(kPassQueries, a_.q.tokens - first);
        InSlices(worker, queries, [&](size_t i) { kernels_.classify(pass, first + i); });

        const size_t rows = queries * a_.Group();
        const size_t down = DivCeil(rows, task_rows);
        const size_t across = a_.k.heads * chunks;
        worker.Phase(down * across, [&](size_t task) {
          // The last queries go first: under a causal mask, they have the most to do.
          const size_t row = (down - 1 - task / across) * task_rows;
          kernels_.many(pass,
                        {task % a_.k.heads, first * a_.Group() + row,
                         std::min(task_rows, rows - row), task % across / a_.k.heads},
                        own);
        });
      }
      if (chunks > 1) Merge(worker);
    });
  }

  // A phase that calls step(i) for each i < count, where one step is too little for a task.
  template <class Step>
  void InSlices(Worker& worker, size_t count, const Step& step) const {
    const size_t slice = DivCeil(count, wanted_tasks_);
    worker.Phase(DivCeil(count, slice), [&](size_t task) {
      for (size_t i = task * slice; i < std::min(count, (task + 1) * slice); ++i) step(i);
    });
  }

  void Merge(Worker& worker) const {
    const size_t chunks = plan_.chunks.Count();
    InSlices(worker, rows_, [&](size_t row) {
      kernels_.merge(a_, plan_.partials, chunks, row, row / a_.q.heads, row % a_.q.heads);
    });
  }

  const Attention& a_;
  const AttentionKernels& kernels_;
  const size_t panel_width_;
  const bool few_;
  const KeyRange span_;
  const size_t rows_;
  const Team team_;
  const size_t wanted_tasks_;
  AttentionPlan plan_;
  std::byte* worker_scratch_ = nullptr;
};

}  // namespace

size_t MaxAttentionScratch(const Team& team, size_t heads, size_t size) {
  // Few queries have partial results even if one chunk's are over the limit.
  const size_t one_chunk = SaturatingMulAdd(SaturatingMulAdd(kMaxFewQueries * sizeof(float), heads),
                                            PartialFloats(size));
  const size_t worker_bytes = std::max(BytesOfScratch<FewScratch>(kMaxFewQueries, size, size),
                                       BytesOfScratch<ManyScratch>(kMaxTaskPanels, size, size));
  Carver measure;
  measure.Take<std::byte>(std::max(kMaxPartialBytes, one_chunk));
  measure.Take<std::byte>(kCacheLine);  // for aligning the tops apart from the rest
  measure.Take<Visibility>(kPassQueries, VisibilityMap::kMaxCells);
  measure.Take<std::byte>(team.size(), worker_bytes);
  return measure.bytes();
}

void RunAttention(const Target& target, const Team& team, Buffer& scratch,
                  const Attention& attention) {
  Call(target, team, attention).Run(scratch);
}

}  // namespace sluice::cpu
