// Chooses each token's experts from its logits.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "cpu/elementwise.h"
#include "cpu/rows/steps.h"

namespace sluice::cpu {
namespace {

constexpr size_t kValuesPerExpert = 16;  // scoring and ranking one takes as long as reading these

// One worker's arrays.
struct Ranking {
  Ranking(Carver& memory, size_t experts, size_t groups)
      : scores(memory.Take<float>(experts)),
        keys(memory.Take<float>(experts)),
        order(memory.Take<int32_t>(experts)),
        group_keys(memory.Take<float>(groups)),
        group_order(memory.Take<int32_t>(groups)) {}

  float* scores;
  float* keys;  // the scores with their biases; never NaN
  int32_t* order;
  float* group_keys;
  int32_t* group_order;
};

float NanLast(float key) { return std::isnan(key) ? -std::numeric_limits<float>::infinity() : key; }

// Puts the `best` of those indices first, by falling key. Ties go to the lower index.
void Rank(const float* keys, int32_t* indices, size_t count, size_t best) {
  std::partial_sort(indices, indices + best, indices + count, [&](int32_t a, int32_t b) {
    return keys[a] > keys[b] || (keys[a] == keys[b] && a < b);
  });
}

// Lists the experts of the best groups in r.order. Returns their number. The others are left out,
// where a key of 0 for them would beat negative ones.
size_t ListBestGroups(const sluice_route_options& options, size_t experts, const Ranking& r) {
  const size_t size = experts / options.groups;
  const size_t terms = std::min<size_t>(options.group_terms, size);
  for (int32_t group = 0; group < options.groups; ++group) {
    int32_t* members = r.order + group * size;
    Rank(r.keys, members, size, terms);
    float sum = 0;
    for (size_t i = 0; i < terms; ++i) sum += r.keys[members[i]];
    r.group_keys[group] = NanLast(sum);
    r.group_order[group] = group;
  }
  Rank(r.group_keys, r.group_order, options.groups, options.kept_groups);
  for (int32_t i = 0; i < options.kept_groups; ++i) {
    std::iota(r.order + i * size, r.order + (i + 1) * size, r.group_order[i] * size);
  }
  return options.kept_groups * size;
}

void RouteToken(const Target& target, const TopK& router, size_t token, const Ranking& r) {
  const sluice_route_options& options = router.options;
  const size_t experts = router.logits.cols;
  const Matrix scores = RowOfWords(r.scores, experts);
  WidenMap(target, router.logits.dtype)(router.logits.Rows(token, 1), scores);
  if (options.scoring == SLUICE_SCORE_SIGMOID) {
    ActivationMap(target, SLUICE_SIGMOID, SLUICE_F32)(scores, scores);
  } else {
    target.softmaxes[FloatIndex(SLUICE_F32)](r.scores, r.scores, experts, {1, 0, 0}, r.scores);
  }
  for (size_t i = 0; i < experts; ++i) {
    r.keys[i] = NanLast(r.scores[i] + (options.bias != nullptr ? options.bias[i] : 0));
  }
  std::iota(r.order, r.order + experts, 0);
  const size_t candidates = options.groups > 1 ? ListBestGroups(options, experts, r) : experts;
  Rank(r.keys, r.order, candidates, router.per_token);

  double sum = 0;
  for (size_t j = 0; j < router.per_token; ++j) sum += r.scores[r.order[j]];
  const double factor = options.scale / (options.renormalise != 0 && sum != 0 ? sum : 1);
  for (size_t j = 0; j < router.per_token; ++j) {
    router.experts[token * router.per_token + j] = r.order[j];
    router.weights[token * router.per_token + j] =
        static_cast<float>(r.scores[r.order[j]] * factor);
  }
}

}  // namespace

void RunRouter(Queue& queue, const TopK& router) {
  const size_t tokens = router.logits.rows, experts = router.logits.cols;
  const auto carve = [=, groups = router.options.groups](Scratch& scratch) {
    return Ranking(scratch.own, experts, groups);
  };
  const size_t values = experts * kValuesPerExpert;
  queue.Submit(NeedsOf(SaturatingMulAdd(tokens, values) >= kParallelValues, carve),
               [=, &target = queue.target](Worker& worker, Scratch scratch) {
                 const Ranking ranking = carve(scratch);
                 InSlices(worker, tokens, values,
                          [&](size_t token) { RouteToken(target, router, token, ranking); });
               });
}

}  // namespace sluice::cpu
