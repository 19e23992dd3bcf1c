// What a fork does to threads. A child has only the thread that called fork, but it has a copy of
// every thread pool, and such a pool waits for ever for workers that no longer exist.
#ifndef SLUICE_CPU_FORKS_H_
#define SLUICE_CPU_FORKS_H_

namespace sluice::cpu {

// 0 in the process that loaded the library, 1 in its forked children, and so on.
int ForkDepth();

// Whether a parallel region opened by the calling thread might hang for that reason.
//
// libgomp keeps a pool for each thread that opens regions, and ignores forks. So this is true only
// for the thread that survived a fork, and only if it may have used OpenMP before that.
bool MayHaveLostOpenMpWorkers();

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_FORKS_H_
