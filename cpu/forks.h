// A forked child has none of its parent's threads, though a thread pool there still waits for them.
#ifndef SLUICE_CPU_FORKS_H_
#define SLUICE_CPU_FORKS_H_

namespace sluice::cpu {

// 0 in a process that exec started, and higher in each generation of forked children.
int ForkDepth();

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_FORKS_H_
