// What the library asks of the operating system. Each function does the harmless thing on a system
// that lacks its call, so no other file needs to know which system it is built for.
#ifndef SLUICE_BACKEND_SYSTEM_H_
#define SLUICE_BACKEND_SYSTEM_H_

#include <cstddef>

namespace sluice {

inline constexpr size_t kHugePage = size_t{2} << 20;

// A hint to back that memory with huge pages. Both numbers are multiples of kHugePage.
void AdviseHugePages(void* memory, size_t bytes);

// Has the thread that forks call these, which may be null. Returns false if there are no forks.
bool OnFork(void (*before)(), void (*in_child)());

// Whether this process may have been forked, and not called exec since. Only Linux is asked.
bool MayBeForkedChild();

// In a forked child, this is the thread that survived the fork. False but on Linux.
bool IsMainThread();

// The thread-local storage of a shared library.
class ThreadStorage {
 public:
  // Of the library that holds `function`, if its path contains `name`.
  ThreadStorage(const void* function, const char* name);

  // Whether the calling thread's is all zeros. False where that cannot be read.
  bool IsZero() const;

 private:
  [[maybe_unused]] size_t module_ = 0;  // 0 if it was not found
  [[maybe_unused]] size_t bytes_ = 0;
};

// Whether this is an Arm CPU with sdot. Unlike x86, Arm tells only the system.
bool HasArmDotProduct();

}  // namespace sluice

#endif  // SLUICE_BACKEND_SYSTEM_H_
