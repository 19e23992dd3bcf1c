#include "cpu/stage.h"

#include <algorithm>

namespace sluice::cpu {

void Needs::Add(const Needs& other) {
  shared_bytes = std::max(shared_bytes, other.shared_bytes);
  own_bytes = std::max(own_bytes, other.own_bytes);
  parallel = parallel || other.parallel;
}

size_t RunStages(const Team& team, Buffer& scratch, const Needs& needs, const Stage* const* stages,
                 size_t count) {
  const size_t workers = needs.parallel ? team.size() : 1;
  scratch.Reserve(needs.Bytes(workers), "scratch");
  std::byte* const shared = scratch.data() + workers * needs.own_bytes;
  return team.Run(workers, [&](Worker& worker) {
    const Scratch own{Carver(shared), Carver(scratch.data() + worker.index() * needs.own_bytes)};
    for (size_t i = 0; i < count; ++i) stages[i]->Run(worker, own);
  });
}

}  // namespace sluice::cpu
