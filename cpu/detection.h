// Which of Highway's targets this CPU runs.
#ifndef SLUICE_CPU_DETECTION_H_
#define SLUICE_CPU_DETECTION_H_

#include <cstdint>

namespace sluice::cpu {

// Highway's bit for each, whether or not it was built. detection.cc asks Highway's library.
// llama.cpp's backend links detection_x86.cc instead: it must be one file, and Highway is often
// installed only as a shared library.
int64_t DetectTargets();

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_DETECTION_H_
