// What a fork does to threads. A child has only the thread that called fork, but it has a copy of
// every thread pool, and such a pool waits for ever for workers that no longer exist.
#ifndef SLUICE_CPU_THREADS_FORKS_H_
#define SLUICE_CPU_THREADS_FORKS_H_

namespace sluice::cpu {

// 0 in the process that loaded the library, 1 in its forked children, and so on.
int ForkDepth();

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_THREADS_FORKS_H_
