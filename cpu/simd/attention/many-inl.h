// The kernel for many queries. Its time is that of its multiply-adds.
//
// A task's panels keep their queries and partial results transposed, in L2. Each tile of keys and
// values is widened once for all of them. For a panel, a tile is hidden, clear or mixed: the first
// is skipped, and only the last reads the mask.

#if defined(SLUICE_CPU_SIMD_ATTENTION_MANY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_MANY_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_MANY_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_MANY_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/int16_panel-inl.h"
#include "cpu/simd/attention/merge-inl.h"
#include "cpu/simd/attention/panel-inl.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

class ManyQueries {
 public:
  // AttentionKernels::many.
  static void Run(const AttentionPlan& plan, const ManyTask& task, const ManyScratch& scratch) {
    ManyQueries(plan, task, scratch).RunTiles();
  }

 private:
  // Where a tile's keys are in the cache. A partial tile is padded with copies of its last key.
  struct TileOffsets {
    size_t keys[kTileKeys];
    size_t values[kTileKeys];
  };

  ManyQueries(const AttentionPlan& plan, const ManyTask& task, const ManyScratch& scratch)
      : a_(plan.attention),
        plan_(plan),
        task_(task),
        scratch_(scratch),

        chunk_(plan.chunks[task.chunk]),
        group_(a_.Group()),
        panels_(DivCeil(task.rows, PanelWidth())),
        value_stride_(Partials::Stride(a_.v.size)),
        k_(a_.k.Vector(0, task.key_head)),
        v_(a_.v.Vector(0, task.key_head)) {}

  // A partial panel is padded with copies of its last row.
  size_t RowsIn(size_t panel) const {
    return std::min(PanelWidth(), task_.rows - panel * PanelWidth());
  }
  size_t RowAt(size_t panel, size_t lane) const {
    return task_.first_row + std::min(panel * PanelWidth() + lane, task_.rows - 1);
  }
  size_t QueryAt(size_t panel, size_t lane) const { return RowAt(panel, lane) / group_; }
  size_t HeadAt(size_t panel, size_t lane) const {
    return task_.key_head * group_ + RowAt(panel, lane) % group_;
  }

  float* QueriesOf(size_t panel) const {
    return scratch_.q + panel * kMaxPanelWidth * PaddedSize(a_.k.size);
  }
  float* SumsOf(size_t panel) const {
    return scratch_.sums + panel * PanelWidth() * PaddedSize(a_.v.size);
  }
  Visibility* CellsOf(size_t panel) const {
    return scratch_.visibility + panel * VisibilityMap::kMaxCells;
  }
  size_t CellOf(size_t key) const {
    return (key - plan_.map.cells.keys.begin) / plan_.map.cells.size;
  }

  void RunTiles() {
    MergeVisibility();
    size_t first = NextVisibleTile(chunk_.begin);
    if (first < chunk_.end) {
      for (size_t panel = 0; panel < panels_; ++panel) StartPanel(panel);
      ListTile(first, offsets_[0]);
      started_ = true;
    }
    for (size_t now = 0; first < chunk_.end; now ^= 1) {
      const size_t next = NextVisibleTile(first + kTileKeys);
      if (next < chunk_.end) ListTile(next, offsets_[now ^ 1]);
      const size_t ahead = next < chunk_.end ? kTileKeys : 0;
      const size_t per_step = DivCeil(kMaxTileRows, panels_);
      next_keys_ = {{k_, offsets_[now ^ 1].keys}, ahead, a_.k.VectorBytes(), per_step, 0};
      next_values_ = {{v_, offsets_[now ^ 1].values}, ahead, a_.v.VectorBytes(), per_step, 0};
      RunTile(first, offsets_[now]);
      first = next;
    }
    for (size_t panel = 0; panel < panels_; ++panel) FinishPanel(panel);
  }

  // For each panel, ORs its queries' flags for the chunk's cells.
  void MergeVisibility() {
    if (chunk_.Empty()) return;
    const size_t begin = CellOf(chunk_.begin);
    const size_t end = CellOf(chunk_.end - 1) + 1;
    std::fill(task_cells_ + begin, task_cells_ + end, 0);
    for (size_t panel = 0; panel < panels_; ++panel) {
      Visibility* HWY_RESTRICT cells = CellsOf(panel);
      std::fill(cells + begin, cells + end, 0);
      for (size_t query = QueryAt(panel, 0); query <= QueryAt(panel, PanelWidth() - 1); ++query) {
        const Visibility* HWY_RESTRICT own = plan_.map.Of(query);
        for (size_t cell = begin; cell < end; ++cell) cells[cell] |= own[cell];
      }
      for (size_t cell = begin; cell < end; ++cell) task_cells_[cell] |= cells[cell];
    }
  }

  // The first key of the first tile from `key` on in a cell that some panel sees, or the chunk's
  // end or more.
  size_t NextVisibleTile(size_t key) const {
    if (key >= chunk_.end) return key;
    for (size_t cell = CellOf(key); key < chunk_.end && (task_cells_[cell] & kSomeVisible) == 0;) {
      key = plan_.map.cells[++cell].begin;
    }
    return key;
  }

  void ListTile(size_t first, TileOffsets& offsets) const {
    for (size_t i = 0; i < kTileKeys; ++i) {
      const size_t token = TokenOf(a_, std::min(first + i, chunk_.end - 1));
      offsets.keys[i] = token * a_.k.token_bytes;
      offsets.values[i] = token * a_.v.token_bytes;
    }
  }

  // to[i][lane] = rows[lane][i], for i < count, rounded up to 4.
  static void TransposeRows(const float* const* rows, size_t count, float* to) {
    for (size_t lane = 0; lane < PanelWidth(); lane += kTransposedRows) {
      for (size_t i = 0; i < count; i += 4)
        TransposeIntoPanel(rows + lane, i, to + InPanel(i, 0) + lane);
    }
  }

  void StartPanel(size_t panel) {
    PanelSoftmax& softmax = softmax_[panel];
    const float* rows[kMaxPanelWidth];
    for (size_t lane = 0; lane < PanelWidth(); ++lane) {
      float* row = scratch_.rows + lane * PaddedSize(a_.k.size);
      LoadQuery(a_, QueryAt(panel, lane), HeadAt(panel, lane), row);
      rows[lane] = row;
      softmax.top[lane] = kLowestTop;
      softmax.sum[lane] = 0;
      softmax.slope[lane] = SlopeOf(a_, HeadAt(panel, lane));
    }
    std::fill_n(SumsOf(panel), PanelWidth() * PaddedSize(a_.v.size), 0.0f);
    TransposeRows(rows, a_.k.size, QueriesOf(panel));
    if (UsesInt16(a_, a_.k)) RoundPanel(QueriesOf(panel), a_.k.size);
  }

  void RunTile(size_t first, const TileOffsets& offsets) {
    const size_t cell = CellOf(first);
    bool loaded = false;
    for (size_t panel = 0; panel < panels_; ++panel) {
      const Visibility seen = CellsOf(panel)[cell];
      if ((seen & kSomeVisible) == 0) continue;
      const bool mixed = (seen & kSomeBiased) != 0;
      const KeyRange range = mixed ? LoadBias(panel, first) : KeyRange{0, kTileKeys};
      if (range.Empty()) continue;
      if (!std::exchange(loaded, true)) LoadTile(offsets, (task_cells_[cell] & kSomeBiased) != 0);

      const size_t count = range.end - range.begin;
      float* scores = scratch_.scores + InPanel(range.begin, 0);
      if (UsesInt16(a_, a_.k)) {
        ScorePanelInt16(QueriesOf(panel), reinterpret_cast<const UnpackedKeys*>(scratch_.keys),
                        range, a_.k, next_keys_, scratch_.scores);
      } else {
        ScorePanel(QueriesOf(panel), scratch_.keys, range, a_.k.size, next_keys_, scratch_.scores);
      }
      if (a_.softcap != 0) SoftCap(a_.softcap, scores, count * PanelWidth());
      WeighPanel(scores, mixed ? scratch_.bias + InPanel(range.begin, 0) : nullptr, count,
                 softmax_[panel]);
      AddPanelValues(scores, scratch_.values + range.begin * value_stride_, value_stride_, count,
                     a_.v.size, softmax_[panel].rescale, next_values_, SumsOf(panel));
      if (any_nonfinite_) AddNonfinite(panel, offsets, range, mixed);
    }
  }

  // Writes the panel's bias for a tile. Returns the register tiles from its first visible key to
  // its last.
  KeyRange LoadBias(size_t panel, size_t first) const {
    const float* rows[kMaxPanelWidth];
    Visibility seen = 0;
    size_t query = QueryAt(panel, 0);
    size_t group_end = (query + 1) * group_ - RowAt(panel, 0);
    for (size_t lane = 0; lane < RowsIn(panel); ++query, group_end += group_) {
      float* row = scratch_.rows + lane * kTileKeys;
      const Visibility own = ReadBias(a_, query, a_.RangeOf(query), first, kTileKeys, row);
      if ((own & kSomeVisible) == 0) std::fill_n(row, kTileKeys, kMasked);
      seen |= own;
      for (; lane < (group_end < RowsIn(panel) ? group_end : PanelWidth()); ++lane)
        rows[lane] = row;
    }
    if ((seen & kSomeVisible) == 0) return {0, 0};
    TransposeRows(rows, kTileKeys, scratch_.bias);
    KeyRange range{0, kTileKeys};
    while (IsHidden(range.begin)) ++range.begin;
    while (IsHidden(range.end - 1)) --range.end;
    return {range.begin - range.begin % kTileRows, RoundUp(range.end, kTileRows)};
  }

  // From every lane, by the bias that was loaded last.
  bool IsHidden(size_t key) const {
    const DF d;
    const VF hidden = hn::Set(d, kMasked);
    return hn::AllTrue(d, hn::And(hn::Eq(hn::LoadU(d, scratch_.bias + InPanel(key, 0)), hidden),
                                  hn::Eq(hn::LoadU(d, scratch_.bias + InPanel(key, 1)), hidden)));
  }

  void LoadTile(const TileOffsets& offsets, bool may_hide_keys) {
    if (UsesInt16(a_, a_.k)) {
      UnpackKeys(a_.k, {k_, offsets.keys}, kTileKeys,
                 reinterpret_cast<UnpackedKeys*>(scratch_.keys));
    } else {
      for (size_t i = 0; i < a_.k.size; i += kBlockK) {
        Widen(a_.k.dtype, {k_ + BytesOf(a_.k.dtype, i), offsets.keys}, kTileKeys,
              std::min(kBlockK, a_.k.size - i),
              scratch_.keys + i / kBlockK * kTileKeys * kKeyStride, kKeyStride);
      }
    }
    Widen(a_.v.dtype, {v_, offsets.values}, kTileKeys, a_.v.size, scratch_.values, value_stride_);
    any_nonfinite_ = false;
    if (may_hide_keys) RemoveNonfinite();
  }

  // A hidden key's weight is 0, but 0 times an infinity or NaN is NaN. So such values are replaced
  // with zeros, and AddNonfinite gives them only to the rows that see them.
  void RemoveNonfinite() {
    const DF d;
    for (size_t key = 0; key < kTileKeys; ++key) {
      float* value = scratch_.values + key * value_stride_;
      VBits largest = hn::Zero(DBits());
      for (size_t i = 0; i < a_.v.size; i += hn::Lanes(d)) {
        largest = hn::Max(largest, MagnitudeBits(hn::LoadU(d, value + i)));
      }
      nonfinite_[key] = !hn::AllTrue(d, hn::IsFinite(FromBits(largest)));
      if (HWY_LIKELY(!nonfinite_[key])) continue;
      any_nonfinite_ = true;
      for (size_t i = 0; i < a_.v.size; i += hn::Lanes(d)) {
        const VF x = hn::LoadU(d, value + i);
        hn::StoreU(hn::IfThenElseZero(hn::IsFinite(x), x), d, value + i);
      }
    }
  }

  void AddNonfinite(size_t panel, const TileOffsets& offsets, KeyRange range, bool mixed) const {
    const DF d;
    for (size_t key = range.begin; key < range.end; ++key) {
      if (!nonfinite_[key] || (mixed && IsHidden(key))) continue;
      Widen(a_.v.dtype, v_ + offsets.values[key], a_.v.size, scratch_.rows);
      for (size_t i = 0; i < a_.v.size; ++i) {
        if (std::isfinite(scratch_.rows[i])) continue;
        for (size_t vector = 0; vector < 2; ++vector) {
          const size_t at = InPanel(key, vector);
          const VF bias = mixed ? hn::LoadU(d, scratch_.bias + at) : hn::Zero(d);
          const VF product =
              hn::Mul(hn::LoadU(d, scratch_.scores + at), hn::Set(d, scratch_.rows[i]));
          AddTo(SumsOf(panel) + InPanel(i, vector),
                hn::IfThenZeroElse(hn::Eq(bias, hn::Set(d, kMasked)), product));
        }
      }
    }
  }

  // Writes the panel's partial results; or with one chunk, its output.
  void FinishPanel(size_t panel) const {
    const DF d;
    const bool alone = plan_.partials.data == nullptr;
    float tops[kMaxPanelWidth];
    const Partials to =
        alone ? Partials{tops, scratch_.rows, PanelWidth(), value_stride_} : plan_.partials;
    size_t rows[kMaxPanelWidth];
    for (size_t lane = 0; lane < RowsIn(panel); ++lane) {
      rows[lane] = alone ? lane : QueryAt(panel, lane) * a_.q.heads + HeadAt(panel, lane);
      to.Top(task_.chunk, rows[lane]) = kMasked;
      if (!started_ || softmax_[panel].sum[lane] == 0) continue;
      to.Top(task_.chunk, rows[lane]) = softmax_[panel].top[lane];
      hn::StoreU(hn::IfThenElseZero(hn::FirstN(d, 1), hn::Set(d, softmax_[panel].sum[lane])), d,
                 to.Sum(task_.chunk, rows[lane]));
    }
    // Back from [i][lane], kMaxLanes values at a time.
    for (size_t first = 0; started_ && first < a_.v.size; first += hn::Lanes(d)) {
      const float* from[kMaxLanes];
      for (size_t i = 0; i < hn::Lanes(d); ++i) from[i] = SumsOf(panel) + InPanel(first + i, 0);
      for (size_t i = 0; i < hn::Lanes(d); i += kTransposedRows) {
        for (size_t lane = 0; lane < PanelWidth(); lane += 4) {
          TransposeIntoPanel(from + i, lane, scratch_.scores + InPanel(lane, 0) + i);
        }
      }
      for (size_t lane = 0; lane < RowsIn(panel); ++lane) {
        hn::StoreU(hn::LoadU(d, scratch_.scores + InPanel(lane, 0)), d,
                   to.Values(task_.chunk, rows[lane]) + first);
      }
    }
    for (size_t lane = 0; alone && lane < RowsIn(panel); ++lane) {
      Merge(a_, to, 1, lane, QueryAt(panel, lane), HeadAt(panel, lane));
    }
  }

  const Attention& a_;
  const AttentionPlan& plan_;
  const ManyTask& task_;
  const ManyScratch& scratch_;
  const KeyRange chunk_;
  const size_t group_;
  const size_t panels_;
  const size_t value_stride_;
  const std::byte* const k_;
  const std::byte* const v_;

  bool started_ = false;  // whether any tile is visible
  bool any_nonfinite_ = false;
  bool nonfinite_[kTileKeys];
  Visibility task_cells_[VisibilityMap::kMaxCells];
  TileOffsets offsets_[2];  // of this tile and the next
  VectorPrefetcher next_keys_{};
  VectorPrefetcher next_values_{};
  PanelSoftmax softmax_[kMaxTaskPanels];
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_MANY_INL_H_
